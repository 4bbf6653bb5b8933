"""Read documents' texts again from the inputs of a run."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from pipeline.inputs.base import DescribedInput, Input, Scope
from pipeline.inputs.files import FileInput
from pipeline.inputs.reader import read_texts_at
from pipeline.inputs.sources import list_inputs
from pipeline.output.manifest import InputRecord
from pipeline.reports.stored import DocumentKey, StoredOutput
from pipeline.storage.path import StoragePath
from pipeline.storage.retries import with_retries
from tars_model.errors import TarsError
from tars_model.tables.base import TableRequest


@dataclass
class FoundTexts:
    """The texts that could be read again, and the files that could not."""

    texts: dict[DocumentKey, str] = field(default_factory=dict)
    # The files that are gone or have changed.
    missing: list[str] = field(default_factory=list)


def keys_of(picks: np.ndarray) -> list[DocumentKey]:
    """Return the key of each picked document."""
    return list(zip(picks["file"].tolist(), picks["row"].tolist(), strict=True))


def read_texts(output: StoredOutput, lengths: dict[DocumentKey, int], inputs: Sequence[Any]) -> FoundTexts:
    """Read some documents' texts, each up to its length. `inputs` is where to look first for a corpus that moved."""
    elsewhere: dict[int, list[Input]] = {}
    for listed in [*list_inputs(inputs, Scope(output=output.path)), *_files_of_tables(output)]:
        elsewhere.setdefault(listed.size, []).append(listed)
    wanted: dict[int, list[int]] = {}
    for number, row in sorted(lengths):
        wanted.setdefault(number, []).append(row)
    found = FoundTexts()
    columns = output.manifest.settings["text_column"]
    request = TableRequest(tuple(columns[:1]), (*columns[1:], "id"), output.manifest.settings.get("encoding"))
    for number, rows in wanted.items():
        record = output.records[number]
        try:
            file = _find(record, output.path, elsewhere.get(record.size, []), request)
            batches = read_texts_at(file, columns, np.array(rows)) if file else []
            longest = max(lengths[number, row] for row in rows)
            texts = [text.as_py().strip()[:longest] for strings, _ in batches for text in strings]
        except (TarsError, OSError):  # a page without some examples is better than none
            texts = []
        if texts:
            found.texts |= {(number, row): text[: lengths[number, row]] for row, text in zip(rows, texts, strict=True)}
        else:
            found.missing.append(record.name)
    return found


def _files_of_tables(output: StoredOutput) -> list[Input]:
    """List the present files of the output's tables. A file that was rewritten since the run counts as missing."""
    files = []
    for snapshot in output.manifest.snapshots:
        with suppress(TarsError):
            files += list_inputs([snapshot.reference], Scope())
    return files


def _find(
    record: InputRecord, output: StoragePath, others: list[Input], request: TableRequest
) -> DescribedInput | None:
    """Open the very file that was scored, if it can be found. In any other, a row number means another text."""

    def is_same(file: Input) -> bool:
        is_untouched = (file.name, file.modified_ns) == (record.name, record.modified_ns)
        return file.size == record.size and (is_untouched or file.fingerprint() == record.fingerprint)

    candidates = chain(sorted(others, key=lambda file: file.name != record.name), _where_last_seen(record, output))
    same = next(filter(is_same, candidates), None)
    if isinstance(same, FileInput):
        same = replace(same, is_found=False, by_line=record.rows > 1)
    if same is None:
        return None
    with same.explaining_errors():
        table = with_retries(same.open, request)
    return DescribedInput(same, table) if table.rows == record.rows else None


def _where_last_seen(record: InputRecord, output: StoragePath) -> Iterator[Input]:
    if not record.location:
        return
    path = StoragePath.of(record.location)
    # The manifest holds no keys or endpoint, so a file in the output's bucket is reached as the output is.
    in_bucket = path.scheme == output.scheme and path.path.split("/")[0] == output.path.split("/")[0]
    if entry := (output.at(path.path) if in_bucket else path).entry():
        yield FileInput.of(entry, record.name)
