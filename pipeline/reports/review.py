"""Write some documents as a spreadsheet, which a person corrects and `tars adapt` or `tars finetune` reads."""

from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from pipeline.inputs.columns import output_names
from pipeline.inputs.label_cells import REVIEW_MARK, join_ids
from pipeline.output.units import Unit
from pipeline.reports.stored import StoredOutput
from pipeline.reports.texts import DocumentKey, keys_of
from tars_model.tables.formulas import encode_csv, encode_workbook

# A spreadsheet's cell holds 32,767 UTF-16 units, and a character may take two.
MOST_CELL_CHARACTERS = 16_000


def encode_review(output: StoredOutput, picks: np.ndarray, texts: dict[DocumentKey, str], name: str) -> bytes:
    """Return a review file in the format that `name` ends with. Rows are grouped by label, to be quick to judge."""
    by_label = picks[np.lexsort((picks["key"], picks["label"]))]
    chosen = dict(zip(keys_of(by_label), by_label, strict=True))
    decider = output.decider
    ids = output.decider.catalog.ids
    has_lists = decider.multi_label or len(decider.catalog.tasks) > 1
    captions = [label.caption for label in decider.catalog]
    stored = dict(_stored(output, sorted(chosen)))
    header = ["id", "text", "labels" if has_lists else "label", REVIEW_MARK, "score", "runner_up"]
    is_text_kept = list(output.manifest.settings["text_column"]) == ["text"]
    kept = [name for name in output.manifest.carried.names[1:] if not (name == "text" and is_text_kept)]
    rows = []
    for key, pick in chosen.items():
        carried, labels = stored[key]
        label = int(pick["label"])
        if not decider.multi_label and label not in labels:
            labels = [*labels, label]  # it missed its threshold, and is still the best guess
        filled = join_ids([ids[position] for position in labels]) if has_lists else ids[label]
        rival = captions[pick["rival"]] if pick["rival"] >= 0 else ""
        ours = [carried["id"], texts[key], filled, captions[label], f"{pick['score']:.3f}", rival]
        rows.append([_cell(value) for value in [*ours, *map(carried.get, kept)]])
    header += output_names(kept, header)
    if name.lower().endswith(".xlsx"):
        return encode_workbook(header, rows, choices={header[2]: ids})
    return encode_csv(header, rows)


def _cell(value: object) -> str:
    return "" if value is None else str(value)[:MOST_CELL_CHARACTERS]


def _stored(
    output: StoredOutput, keys: list[DocumentKey]
) -> Iterator[tuple[DocumentKey, tuple[dict[str, str], list[int]]]]:
    """Yield each document's key, with its id and kept columns, and its labels."""
    rows: dict[Unit, list[int]] = {}
    for key in keys:
        unit = output.units[bisect_right(output.units, key, key=lambda unit: unit[:2]) - 1]
        rows.setdefault(unit, []).append(key[1])
    for unit, own in rows.items():
        chosen = output.tags(unit).chosen
        for row, carried in zip(own, output.carried(unit, own), strict=True):
            cells = {name: _cell(value) for name, value in carried.items()}  # a kept text may be huge
            yield (unit.file, row), (cells, chosen.positions[chosen.rows == row - unit.start].tolist())
