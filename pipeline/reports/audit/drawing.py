"""Draw an audit from an output, and write it as a sheet."""

import logging
from collections.abc import Iterator, Mapping

import numpy as np

from pipeline.inputs.audit_cells import AUDIT_KEY, CONFIRMED, NO_LABEL, TRUE_LABEL, free_words
from pipeline.inputs.label_cells import join_ids
from pipeline.reports.audit.design import count_strata, draw, stratify
from pipeline.reports.audit.keys import Draw, RowKey, checksum
from pipeline.reports.review import encode_sheet, review_table
from pipeline.reports.stored import DocumentKey, StoredOutput
from pipeline.reports.texts import keys_of
from tars_model import InputError
from tars_model.checkpoints.trained_texts import hash_text

log = logging.getLogger("tars")

CHANCE = "chance"
GOLDEN_RATIO = (5**0.5 - 1) / 2


class DrawnAudit:
    """A random sample of an output's scored documents. `counts` has how often each label was chosen."""

    def __init__(self, output: StoredOutput, counts: np.ndarray, rows: int) -> None:
        def parts() -> Iterator[np.ndarray]:
            return (stratify(tags, output.decider, counts, unit.file, unit.start) for unit, tags in output)

        sizes = count_strata(parts(), len(counts))
        if not (scored := int(sizes.sum())):
            raise InputError(f"{output.path} has no text to audit: none of its documents has a score.")
        self.output = output
        self.draw = Draw.of(output, scored, min(rows, scored))
        self.candidates, self.chances = draw(parts(), sizes, rows, self.draw.seed)

    def encode(self, texts: dict[DocumentKey, str], name: str, answers: Mapping[DocumentKey, list[str]]) -> bytes:
        """Return the sheet, with the `answers` of an earlier one where it has their documents."""
        output = self.output
        catalog = output.decider.catalog
        documents = keys_of(self.candidates)
        if missing := [file for file, row in documents if (file, row) not in texts]:
            raise InputError(
                f"An audit of {output.path} needs all of its inputs, and {output.records[missing[0]].name} is gone or "
                "has changed. Say where they are with --inputs, or score again."
            )
        words = sorted(free_words(catalog), reverse=True)
        if CONFIRMED not in words:
            log.warning("In this audit, ok means the catalog's label of that name. To confirm a tag, write it again.")
        header, rows = review_table(
            output, self.candidates, texts, guesses=False, reserved=[TRUE_LABEL, CHANCE, AUDIT_KEY]
        )
        positions = [output.position_of(*document) for document in documents]
        ranks = (
            np.column_stack([np.arange(len(rows)), self.candidates["score"], positions]).argsort(0).argsort(0).tolist()
        )
        for at, (document, row) in enumerate(zip(documents, rows, strict=True)):
            key = RowKey(
                draw=self.draw,
                ranks=tuple(ranks[at]),
                chance=float(self.chances[at]),
                position=positions[at],
                row=document[1],
                file=checksum(output.records[document[0]].fingerprint),
                id=checksum(row[0]),
                text=bytes.fromhex(hash_text(texts[document])),
            )
            answer = (join_ids(answers[document]) or NO_LABEL) if document in answers else ""
            rows[at] = [*row[:3], answer, *row[3:], f"{key.chance:.6g}", key.encode()]
        # In this order, the rows down to any point are spread evenly over the strata.
        order = np.argsort((np.arange(len(rows)) + self.draw.seed) * GOLDEN_RATIO % 1)
        header = [*header[:3], TRUE_LABEL, *header[3:], CHANCE, AUDIT_KEY]
        return encode_sheet(name, header, [rows[at] for at in order], {TRUE_LABEL: [*words, *catalog.ids]})
