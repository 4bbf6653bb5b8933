"""Write some documents as a spreadsheet, which a person corrects and `tars adapt` or `tars finetune` reads."""

from collections.abc import Mapping, Sequence

import numpy as np

from pipeline.inputs.columns import output_names
from pipeline.inputs.label_cells import REVIEW_MARK, join_ids
from pipeline.reports.stored import DocumentKey, StoredOutput
from pipeline.reports.texts import keys_of
from tars_model.tables.formulas import encode_csv, encode_workbook


def encode_review(output: StoredOutput, picks: np.ndarray, texts: dict[DocumentKey, str], name: str) -> bytes:
    """Return a review file in the format that `name` ends with. Rows are grouped by label, to be quick to judge."""
    header, rows = review_table(output, picks[np.lexsort((picks["key"], picks["label"]))], texts, guesses=True)
    return encode_sheet(name, header, rows, {header[2]: output.decider.catalog.ids})


def review_table(
    output: StoredOutput, picks: np.ndarray, texts: dict[DocumentKey, str], guesses: bool, reserved: Sequence[str] = ()
) -> tuple[list[str], list[list[str]]]:
    """Return a header, and a row for each pick. No kept column gets one of the `reserved` names.

    With `guesses`, a pick's label is filled in even if it missed its threshold, unless its task gives several.
    """
    decider = output.decider
    ids = decider.catalog.ids
    has_lists = decider.multi_label or len(decider.catalog.tasks) > 1
    captions = [label.caption for label in decider.catalog]
    stored = output.stored_rows(keys_of(picks))
    header = ["id", "text", "labels" if has_lists else "label", REVIEW_MARK, "score", "runner_up"]
    is_text_kept = list(output.manifest.settings["text_column"]) == ["text"]
    kept = [name for name in output.manifest.carried.names[1:] if not (name == "text" and is_text_kept)]
    rows = []
    for key, pick in zip(keys_of(picks), picks, strict=True):
        cells, labels = stored[key]
        label = int(pick["label"])
        if guesses and not decider.is_multi[label] and label not in labels:
            labels = [*labels, label]
        own = [ids[position] for position in labels]
        rival = captions[pick["rival"]] if pick["rival"] >= 0 else ""
        ours = [cells["id"], texts[key], join_ids(own) if has_lists else "".join(own[-1:]), captions[label]]
        rows.append([*ours, f"{pick['score']:.3f}", rival, *(cells.get(name, "") for name in kept)])
    return header + output_names(kept, [*header, *reserved]), rows


def encode_sheet(name: str, header: list[str], rows: list[list[str]], choices: Mapping[str, Sequence[str]]) -> bytes:
    """Return a table in the format that `name` ends with. In a workbook, `choices` are drop-down lists."""
    return encode_workbook(header, rows, choices) if name.lower().endswith(".xlsx") else encode_csv(header, rows)
