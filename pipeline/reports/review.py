"""The most doubtful documents as a CSV file, which a person corrects and `tars finetune` reads."""

import re
from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from pipeline.inputs.label_cells import REVIEW_MARK, join_ids
from pipeline.output.units import Unit
from pipeline.reports.stored import StoredOutput
from pipeline.reports.texts import DocumentKey, keys_of
from tars_model.tables.formulas import encode_csv

# A spreadsheet's cell holds 32,767 UTF-16 units, and a character may take two.
MOST_CELL_CHARACTERS = 16_000
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def encode_review(
    output: StoredOutput, picks: np.ndarray, texts: dict[DocumentKey, str], most: int
) -> tuple[bytes, int]:
    """The file, and how many documents it has. They are grouped by label, which makes them quicker to judge."""
    by_text: dict[str, tuple[DocumentKey, np.void]] = {}
    for key, pick in zip(keys_of(picks), picks, strict=True):
        if key in texts and len(by_text) < most:
            by_text.setdefault(texts[key], (key, pick))
    chosen = dict(sorted(by_text.values(), key=lambda item: (item[1]["label"], item[1]["key"])))
    decider = output.decider
    ids = output.decider.catalog.ids
    has_lists = decider.rule.multi_label or len(decider.catalog.tasks) > 1
    captions = [label.caption for label in decider.catalog]
    stored = dict(_stored(output, sorted(chosen)))
    rows = []
    for key, pick in chosen.items():
        id_, labels = stored[key]
        label = int(pick["label"])
        if not decider.rule.multi_label and label not in labels:
            labels = [*labels, label]  # it missed its threshold, and is still the best guess
        filled = join_ids([ids[position] for position in labels]) if has_lists else ids[label]
        rival = captions[pick["rival"]] if pick["rival"] >= 0 else ""
        rows.append([id_, _CONTROL.sub(" ", texts[key]), filled, captions[label], f"{pick['score']:.3f}", rival])
    header = ["id", "text", "labels" if has_lists else "label", REVIEW_MARK, "score", "runner_up"]
    return encode_csv(header, rows), len(rows)


def _stored(output: StoredOutput, keys: list[DocumentKey]) -> Iterator[tuple[DocumentKey, tuple[object, list[int]]]]:
    """Each document's id and labels."""
    rows: dict[Unit, list[int]] = {}
    for key in keys:
        unit = output.units[bisect_right(output.units, key, key=lambda unit: unit[:2]) - 1]
        rows.setdefault(unit, []).append(key[1])
    for unit, own in rows.items():
        chosen = output.tags(unit).chosen
        for row, id_ in zip(own, output.ids(unit, own), strict=True):
            yield (unit.file, row), (id_, chosen.positions[chosen.rows == row - unit.start].tolist())
