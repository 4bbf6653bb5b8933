"""Writes the groups sheet. `tars_model.catalog.sheet` reads it."""

from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.inputs.catalogs import catalog_file
from pipeline.inputs.columns import output_names
from pipeline.reports.exports import EXCEL_CELL_LENGTH
from pipeline.reports.group_map import NamedGroup
from pipeline.settings.discovery import DiscoverSettings
from pipeline.storage.copies import local_copy
from tars_model import Catalog, InputError, Label
from tars_model.adapt.group_labels import main_labels
from tars_model.catalog.fields import FIELDS, FORMER_IDS, HINT_FIELDS, ID_COLUMNS, TREE_FIELDS
from tars_model.catalog.sheet import COLUMNS, KNOWN, NONE, PHRASE_SEPARATOR, label_key
from tars_model.catalog.writing import flat_cell, written_fields
from tars_model.tables.base import column_key
from tars_model.tables.formulas import encode_csv, encode_workbook

Cells = dict[str, Any]


def check_labels_fit(catalog: Catalog, settings: DiscoverSettings) -> None:
    """Refuse a catalog that the sheet could not give back as it is."""
    source = catalog_file(settings.labels) or "The catalog"
    ids: dict[str, str] = {}
    for label in catalog:
        if (other := ids.setdefault(label_key(label.id), label.id)) != label.id:
            raise InputError(f"{source} has the ids {other!r} and {label.id!r}, which are one in a sheet. Rename one.")
    longest = max(len("\n".join(texts).encode("utf-16-le")) for x in catalog for texts in (x.examples, x.none_examples))
    if settings.output.name.lower().endswith(".xlsx") and longest > 2 * EXCEL_CELL_LENGTH:
        raise InputError(f"{source} has more examples of one label than a cell holds. End --output with .csv.")


def users_columns(settings: DiscoverSettings) -> dict[str, Cells]:
    """Return each label's cells in those columns of the catalog file that tars does not read."""
    if not (file := catalog_file(settings.labels)):
        return {}
    with local_copy(file) as path:
        written = written_fields(path, settings.encoding, settings.tree)
    read = {*ID_COLUMNS, *FIELDS, *HINT_FIELDS, FORMER_IDS, *(TREE_FIELDS if settings.tree else ())}
    names = list(dict.fromkeys(name for own in written.values() for name in own if column_key(str(name)) not in read))
    columns = dict(zip(names, output_names(list(map(str, names)), COLUMNS), strict=True))
    return {id_: {columns[name]: own[name] for name in own if name in columns} for id_, own in written.items()}


def encode_sheet(
    groups: Sequence[NamedGroup], catalog: Catalog | None, theirs: Mapping[str, Cells], name: str
) -> bytes:
    """Return the sheet in the format that `name` ends with."""
    labels = {label.id: _label_cells(label) | theirs.get(label.id, {}) for label in catalog or ()}
    task = catalog.labels[main_labels(catalog)[0]].task if catalog else None
    rows = [_group_cells(group) | labels.get(group.label, {"task": task}) for group in groups]
    if catalog:
        rows += _rows_without_a_group(catalog, labels, {group.label for group in groups})
    carried = [column for row in rows for column, value in row.items() if value not in (None, "", [])]
    header = list(dict.fromkeys([*COLUMNS, *carried]))
    cells = [["" if row.get(key) is None else str(flat_cell(key, row[key])) for key in header] for row in rows]
    if name.lower().endswith(".xlsx"):
        choices = dict.fromkeys([NONE, *labels, *(group.label for group in groups if group.label)])
        return encode_workbook(header, cells, {"label": list(choices)})
    return encode_csv(header, cells)


def _group_cells(group: NamedGroup) -> Cells:
    phrases = PHRASE_SEPARATOR.join(group.phrases)
    values = [group.group, group.label, group.name, group.status, f"{group.share:.4f}", phrases, *group.texts]
    return dict(zip(COLUMNS, values, strict=False))


def _label_cells(label: Label) -> Cells:
    cells = {
        key: getattr(label, key) for key in ("description", "task", "task_type", "catch_all", "parent", "threshold")
    }
    return cells | {"examples": list(label.examples), FORMER_IDS: list(label.former_ids)}


def _rows_without_a_group(catalog: Catalog, labels: Mapping[str, Cells], grouped: set[str]) -> list[Cells]:
    """Return a row for each label that has no group, and one for the catalog's examples of no label.

    Every grade of a scale gets one, to keep their order. So does a label called `none`, to stay a label.
    """
    rows = [
        {"label": label.id, "name": label.name if label.has_own_name else "", "status": KNOWN} | labels[label.id]
        for label in catalog
        if label.id not in grouped or label.task in catalog.scales or label_key(label.id) == NONE
    ]
    if catalog.none_examples:
        rows.append({"label": NONE, "status": NONE, "examples": catalog.none_examples})
    return rows
