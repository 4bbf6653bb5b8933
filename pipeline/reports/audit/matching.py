"""Find an audit's documents in an output, which may since have grown, been scored again or been made anew."""

from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.reports.audit.keys import RowKey, checksum
from pipeline.reports.stored import MOST_CELL_CHARACTERS, DocumentKey, StoredOutput
from pipeline.reports.texts import read_texts
from tars_model.checkpoints.trained_texts import hash_text

# Ids may repeat, and each document that has the id must have its text read.
MOST_WITH_ONE_ID = 50


def find_documents(output: StoredOutput, keys: Sequence[RowKey], inputs: Sequence[Any]) -> dict[RowKey, DocumentKey]:
    """Return the document of each row that the output has.

    It is at the same place in the same input, or else it has the same text, and either the same place or the same id.
    """
    in_place = {key: output.document_at(key.position) for key in keys if key.position < output.documents}
    found = {
        key: (file, row)
        for key, (file, row) in in_place.items()
        if checksum(output.records[file].fingerprint) == key.file and row == key.row
    }
    found |= _with_same_text(output, {key: [at] for key, at in in_place.items() if key not in found}, inputs)
    if left := [key for key in keys if key not in found]:
        by_id = _with_ids(output, {key.id for key in left})
        found |= _with_same_text(output, {key: by_id[key.id] for key in left}, inputs)
    return found


def _with_ids(output: StoredOutput, checksums: set[int]) -> dict[int, list[DocumentKey]]:
    found: dict[int, list[DocumentKey]] = {id_: [] for id_ in checksums}
    for unit in output.units:
        for row, id_ in enumerate(output.ids(unit), unit.start):
            if (own := found.get(checksum(id_))) is not None and len(own) < MOST_WITH_ONE_ID:
                own.append((unit.file, row))
    return found


def _with_same_text(
    output: StoredOutput, candidates: Mapping[RowKey, list[DocumentKey]], inputs: Sequence[Any]
) -> dict[RowKey, DocumentKey]:
    lengths = {document: MOST_CELL_CHARACTERS for own in candidates.values() for document in own}
    texts = read_texts(output, lengths, inputs).texts if lengths else {}
    hashes = {document: hash_text(text) for document, text in texts.items()}
    return {key: at for key, own in candidates.items() for at in own if hashes.get(at) == key.text.hex()}
