"""Reads a groups sheet, as `tars discover` wrote it or as a person left it, into the entries of a catalog.

A row's label may have been changed while its other cells were not. So a `name` that is still the group's first phrase
is no label's name, and cells that were written for one label do not pass to another.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tars_model.catalog.fields import FORMER_IDS, NONE_EXAMPLES, is_sequence
from tars_model.errors import InputError, listing
from tars_model.tables.base import column_key
from tars_model.tables.frames import is_missing

TYPICAL_TEXTS = 5
COLUMNS = ("group", "label", "name", "status", "share", "phrases", *(f"text_{n + 1}" for n in range(TYPICAL_TEXTS)))
KNOWN = "known"
NEW = "new"
NONE = "none"
PHRASE_SEPARATOR = ", "
# Two labels never share one of these, as they may share a task, a parent or an owner.
_OWN_FIELDS = {"name", "description", "examples", FORMER_IDS}
_PLACING_FIELDS = {"task", "parent"}
_TEXT_COLUMN = re.compile(r"text_\d+")
log = logging.getLogger("tars")


@dataclass
class _Row:
    where: str
    label: str
    has_group: bool
    # Whether it was written for a label of the given catalog.
    was_known: bool
    texts: list[str]
    # The cells that describe its label, without empty ones.
    values: dict[str, Any]

    @property
    def signature(self) -> str:
        return repr(self.values)


def is_groups_sheet(columns: Iterable[Any]) -> bool:
    """Tell whether a table with these columns is a groups sheet, even if someone has deleted a few."""
    keys = {column_key(str(column)) for column in columns}
    marks = keys & {"group", "status", "phrases"}
    return "label" in keys and "id" not in keys and len(marks) >= (1 if "text_1" in keys else 3)


def label_key(label: str) -> str:
    """Return a form of a label that is the same however its case and its blanks were typed."""
    return re.sub(r"[\s_]+", "_", label.strip()).casefold()


def merge_rows(entries: Sequence[tuple[str, Mapping[str, Any]]], source: object) -> list[tuple[str, dict[str, Any]]]:
    """Return an entry for each label of a sheet. The first one also holds the texts that have no label."""
    if "phrases" not in (keys := [column_key(str(name)) for name in entries[0][1]]) and "name" in keys:
        log.warning("%s has lost its column 'phrases', so a group's name counts as its label's. Put it back.", source)
    rows = [_row(where, entry) for where, entry in entries]
    if blank := [row.where for row in rows if row.texts and not row.label]:
        log.warning("%s has groups without a label, which teach nothing: %s.", source, listing(blank, 5))
    by_label = _by_label([row for row in rows if row.label])
    # The given catalog may have had a label of that name.
    has_label_none = any(row.was_known and not row.has_group and not row.texts for row in by_label.get(NONE, []))
    unlabelled = [] if has_label_none else by_label.pop(NONE, [])
    if not by_label:
        raise InputError(f"{source} gives no group a label other than {NONE!r}. Type one in the column 'label'.")
    _drop_stale_values(by_label, source)
    merged = [_entry(own, source) for own in by_label.values()]
    if texts := [text for row in unlabelled for text in [*_lines(row.values.get("examples")), *row.texts]]:
        merged[0][1][NONE_EXAMPLES] = [*_lines(merged[0][1].get(NONE_EXAMPLES)), *texts]
    return merged


def _row(where: str, entry: Mapping[str, Any]) -> _Row:
    names = {column_key(str(name)): name for name in entry}
    filled = {key: entry[name] for key, name in names.items() if _lines(entry[name])}
    cells = {key: str(value).strip() for key, value in filled.items()}
    if label_key(cells.get("name", "")) == label_key(cells.get("phrases", "").split(PHRASE_SEPARATOR)[0]):
        filled.pop("name", None)
    return _Row(
        where=where,
        label=cells.get("label", ""),
        has_group="group" in cells,
        was_known=cells.get("status", KNOWN).casefold() not in (NEW, NONE),
        texts=[cell for key, cell in cells.items() if _TEXT_COLUMN.fullmatch(key)],
        values={
            key if key in _OWN_FIELDS | _PLACING_FIELDS else names[key]: value
            for key, value in filled.items()
            if key == "name" or not (key in COLUMNS or _TEXT_COLUMN.fullmatch(key))
        },
    )


def _by_label(rows: Sequence[_Row]) -> dict[str, list[_Row]]:
    """Gather each label's rows. A row without a group fixes its label's place, since a scale's order matters."""
    by_label: dict[str, list[_Row]] = {}
    placed = {label_key(row.label) for row in rows if not row.has_group}
    for row in rows:
        if not row.has_group or label_key(row.label) not in placed:
            by_label.setdefault(label_key(row.label), [])
    for row in rows:
        by_label[label_key(row.label)].append(row)
    return by_label


def _drop_stale_values(by_label: Mapping[str, Sequence[_Row]], source: object) -> None:
    """Where several labels have the very same name or description, leave it to the one that it was written for."""
    holders: dict[str, list[_Row]] = {}
    for row in (row for own in by_label.values() for row in own):
        if row.was_known and row.values.keys() & _OWN_FIELDS:
            holders.setdefault(row.signature, []).append(row)

    def claim(row: _Row) -> tuple[bool, bool, int]:
        is_same = [other.signature == row.signature for other in by_label[label_key(row.label)] if other.was_known]
        return all(is_same), label_key(row.label) in label_key(str(row.values.get("name", ""))), sum(is_same)

    moved = []
    for rows in holders.values():
        owner = max(rows, key=claim).label
        for row in rows:
            if label_key(row.label) != label_key(owner):
                moved.append(f"{owner} → {row.label}")
                row.values = {key: value for key, value in row.values.items() if key in _PLACING_FIELDS}
                row.was_known = False
    if moved:
        message = "%s: where a group moved to another label, the old label's name and description are not used: %s."
        log.warning(message, source, listing(dict.fromkeys(moved)))


def _entry(rows: Sequence[_Row], source: object) -> tuple[str, dict[str, Any]]:
    """Return one label's entry. Each field has its first value, and rows that were the catalog's own come first."""
    known = [row for row in rows if row.was_known]
    id_ = Counter(row.label for row in known or rows).most_common(1)[0][0]
    fields: dict[str, Any] = {"id": id_}
    for row in [*known, *rows]:
        fields |= {key: value for key, value in row.values.items() if key not in fields}
    used = [key for key in sorted(_OWN_FIELDS | _PLACING_FIELDS) if key in fields]
    if differing := [key for key in used if len({str(row.values.get(key)) for row in known}) > 1]:
        log.warning(
            "%s: the rows of %r differ in their %s, and the first that has one wins: %r. "
            "If that is left over from another label, clear it.",
            *(source, id_, differing[0], str(fields[differing[0]])[:80]),
        )
    examples = [*_lines(fields.get("examples")), *(text for row in rows for text in row.texts)]
    return rows[0].where, {"id": id_, "name": ""} | fields | {"examples": list(dict.fromkeys(examples))}


def _lines(value: Any) -> list[str]:
    """Return the items of a list, or the lines of a cell."""
    if is_sequence(value):
        return [str(item) for item in value]
    return [] if is_missing(value) else [line for line in str(value).splitlines() if line.strip()]
