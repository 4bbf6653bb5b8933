"""Read the checked rows of an audit sheet, and refuse any that its draw did not give."""

from typing import NamedTuple

from pipeline.inputs.audit_cells import AUDIT_KEY, CONFIRMED, NO_ID, NO_LABEL, TRUE_LABEL, AuditColumn, is_audit
from pipeline.inputs.base import Scope
from pipeline.inputs.columns import as_valid_utf8
from pipeline.inputs.label_cells import REVIEW_MARK
from pipeline.inputs.reader import read_batches
from pipeline.inputs.sources import find_inputs
from pipeline.messages import counted
from pipeline.reports.audit.keys import RowKey, checksum
from pipeline.storage.path import StoragePath
from tars_model.checkpoints.trained_texts import hash_text
from tars_model.decisions.decider import Decider
from tars_model.errors import InputError, listing
from tars_model.tables.base import TableRequest
from tars_model.tables.formulas import from_cell

DRAW_ONE = "Draw one with --review FILE --pick audit."


class CheckedRow(NamedTuple):
    """A row that a person has checked, with the id and the text as the sheet has them now."""

    key: RowKey
    id: str
    text: str
    true: list[str]


def read_checked(path: StoragePath, decider: Decider) -> list[CheckedRow]:
    """Return the rows that have an answer, in the order of their strata."""
    request = TableRequest(("text", TRUE_LABEL), ("id", "label", "labels", REVIEW_MARK, AUDIT_KEY))
    rows = []
    for file in find_inputs([str(path)], request, Scope()):
        if not is_audit(file) or AUDIT_KEY not in file.schema.names:
            raise InputError(
                f"{file} is no audit sheet with the columns {TRUE_LABEL} and {AUDIT_KEY}, so nothing shows that its "
                f"rows were drawn at random, or with what chance. {DRAW_ONE}"
            )
        column = AuditColumn(file, decider.catalog, (), decider.rule.multi_label)
        names = [name for name in (AUDIT_KEY, "id", "text") if name in file.schema.names]
        for _, table in read_batches(file, [*column.names, *names]):
            cells = {name: as_valid_utf8(table[name]).to_pylist() for name in names}
            for at, ids in enumerate(column.ids_in(table)):
                if ids:
                    own = {name: from_cell(str(cells[name][at] or "")) for name in names}
                    rows.append(_checked_row(path, own, [id_ for id_ in ids if id_ != NO_ID]))
    _check_draw(path, rows)
    _check_labels(path, rows, decider)
    return sorted(rows, key=lambda row: row.key.ranks)


def _checked_row(path: StoragePath, cells: dict[str, str], true: list[str]) -> CheckedRow:
    id_ = cells.get("id", "")
    if not (key := RowKey.decode(cells[AUDIT_KEY])):
        raise InputError(
            f"In {path}, the row {id_!r} has no {AUDIT_KEY} as tars wrote it, so it may not have been drawn at random. "
            f"Remove a row that was added, or copy its {AUDIT_KEY} back from the sheet as it was drawn."
        )
    return CheckedRow(key, id_, cells.get("text", ""), true)


def _check_draw(path: StoragePath, rows: list[CheckedRow]) -> None:
    if not rows:
        raise InputError(
            f"No row of {path} has been checked. In its column {TRUE_LABEL}, write {CONFIRMED} where the tag is right, "
            f"and otherwise the right label or {NO_LABEL}."
        )
    if len({row.key.draw for row in rows}) > 1:
        raise InputError(f"{path} has rows of several audits, which are not one random sample. Keep those of one.")
    last = {row.key: row for row in rows}
    if repeated := [row.id for row in rows if last[row.key] is not row]:
        raise InputError(f"{path} has checked rows twice: {listing(repeated, 3)}. Keep one of each.")
    # A spreadsheet may change an id or a text, but hardly both in most rows.
    intact = sum(checksum(row.id) == row.key.id or hash_text(row.text) == row.key.text.hex() for row in rows)
    if 2 * intact < len(rows):
        raise InputError(
            f"In {path}, most rows' {AUDIT_KEY} belongs to another id and text, as after sorting only some columns. "
            "Undo that, and sort whole rows."
        )


def _check_labels(path: StoragePath, rows: list[CheckedRow], decider: Decider) -> None:
    catalog = decider.catalog
    if unknown := [(row.id, id_) for row in rows for id_ in row.true if id_ not in catalog.positions]:
        raise InputError(
            f"{path} has labels that the output's catalog lacks: {listing(dict.fromkeys(x for _, x in unknown), 5)}, "
            f"in {counted(len(unknown), 'row')} such as {unknown[0][0]!r}. In {TRUE_LABEL}, write one of "
            f"{listing(catalog.ids, 10)}, or {NO_LABEL}, or {CONFIRMED} to confirm a tag that the catalog still has."
        )
    for row in rows:
        tips = catalog.tips(catalog.positions[id_] for id_ in row.true)
        tasks = [catalog.labels[at].task for at in tips if not decider.is_multi[at]]
        if len(tasks) > len(set(tasks)):
            raise InputError(
                f"In {path}, the row {row.id!r} has the labels {listing(row.true)}, where the output gives only one. "
                "Keep the one that fits best."
            )
