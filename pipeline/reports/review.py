"""The most doubtful documents as a CSV file, which a person corrects and `tars finetune` reads."""

import re
from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from pipeline.corpus.units import Unit
from pipeline.labelled.cells import REVIEW_MARK, join_ids
from pipeline.reports.stored import StoredOutput
from pipeline.reports.texts import Spot, spots_of
from tars_model.spreadsheets import encode_csv

# A spreadsheet's cell holds 32,767 UTF-16 units, and a character may take two.
MOST_CELL_CHARACTERS = 16_000
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def encode_review(output: StoredOutput, picks: np.ndarray, texts: dict[Spot, str], most: int) -> tuple[bytes, int]:
    """The file, and how many documents it has. They are grouped by label, which makes them quicker to judge."""
    by_text: dict[str, tuple[Spot, np.void]] = {}
    for spot, pick in zip(spots_of(picks), picks, strict=True):
        if spot in texts and len(by_text) < most:
            by_text.setdefault(texts[spot], (spot, pick))
    chosen = dict(sorted(by_text.values(), key=lambda item: (item[1]["label"], item[1]["key"])))
    decider, ids = output.decider, output.decider.catalog.ids
    has_lists = decider.rule.multi_label or len(decider.catalog.tasks) > 1
    captions = [label.caption for label in decider.catalog]
    stored, rows = dict(_stored(output, sorted(chosen))), []
    for spot, pick in chosen.items():
        (id_, labels), label = stored[spot], int(pick["label"])
        if not decider.rule.multi_label and label not in labels:
            labels = [*labels, label]  # it missed its threshold, and is still the best guess
        filled = join_ids([ids[position] for position in labels]) if has_lists else ids[label]
        rival = captions[pick["rival"]] if pick["rival"] >= 0 else ""
        rows.append([id_, _CONTROL.sub(" ", texts[spot]), filled, captions[label], f"{pick['score']:.3f}", rival])
    header = ["id", "text", "labels" if has_lists else "label", REVIEW_MARK, "score", "runner_up"]
    return encode_csv(header, rows), len(rows)


def _stored(output: StoredOutput, spots: list[Spot]) -> Iterator[tuple[Spot, tuple[object, list[int]]]]:
    """Each document's id and labels."""
    rows: dict[Unit, list[int]] = {}
    for spot in spots:
        unit = output.units[bisect_right(output.units, spot, key=lambda unit: unit[:2]) - 1]
        rows.setdefault(unit, []).append(spot[1])
    for unit, own in rows.items():
        chosen = output.tags(unit).chosen
        for row, id_ in zip(own, output.ids(unit, own), strict=True):
            yield (unit.file, row), (id_, chosen.positions[chosen.rows == row - unit.start].tolist())
