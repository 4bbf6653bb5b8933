"""Reads tables from JSON Lines, JSON and YAML. A column of mixed types, lists or objects is text that holds JSON."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tars_model.errors import listing
from tars_model.tables.base import (
    Table,
    TableRequest,
    WrongKindOfFile,
    column_key,
    group_spellings,
    numbered,
    string_array,
)
from tars_model.tables.json_records import Records, has_key_column, record_batches
from tars_model.tables.text_files import TableFile

# In a field's metadata: some of its values are lists.
HAS_LISTS = b"has_lists"


@dataclass(frozen=True, kw_only=True)
class JsonTable(Table):
    """A JSON table knows the types of the requested columns, and only the names of the others."""

    file: TableFile

    def read_stored(self, columns: Sequence[str], start: int) -> Iterator[tuple[int, pa.Table]]:
        """Yield batches from the first row on."""
        batches = record_batches(self.file, self.request)
        return numbered(pa.table({name: self._column(records, name) for name in columns}) for records in batches)

    def _column(self, records: Records, name: str) -> pa.Array:
        kind = self.stored_schema.field(name).type
        if pa.types.is_null(kind):
            return pa.nulls(len(records.rows))
        values = records.values(name)
        if kind != pa.string():
            return pa.array(values, kind)
        # An empty list is no text, but as labels it means none.
        is_text = column_key(name) == column_key(self.request.key_columns[0])
        if set(map(type, values)) != {str}:
            values = [None if is_text and value in ([], {}) else as_text(value) for value in values]
        return string_array(values)


def open_json(file: TableFile, request: TableRequest) -> Table:
    """Check and count a file, and learn the names of all its fields and the types of the requested ones."""
    rows = 0
    names: dict[str, None] = {}
    types: dict[str, set[type]] = {name: set() for name in request.columns}
    largest = dict.fromkeys(types, 0)
    for records in record_batches(file, request):
        rows += len(records.rows)
        names |= records.keys
        for name, seen in types.items():
            values = records.values(name)
            seen.update(map(type, values))
            if int in seen:
                largest[name] = max([largest[name], *(abs(value) for value in values if type(value) is int)])
    fields = {name: pa.field(name, pa.null()) for name in names}
    spellings = group_spellings(names)
    for name, seen in types.items():
        seen.discard(type(None))
        alike = spellings.get(column_key(name), [])
        stored = alike[0] if len(alike) == 1 else name
        if seen or alike:
            kind = _arrow_type(name, seen, largest[name])
            fields[stored] = pa.field(stored, kind, metadata={HAS_LISTS: ""} if list in seen else None)
    text = request.key_columns[0]
    if types[text] == {dict}:
        raise WrongKindOfFile(
            f"The field {text!r} of {file} holds objects, not text. Name a field inside them, as in {text}.body."
        )
    if rows and not has_key_column(list(fields), request):
        raise WrongKindOfFile(
            f"{file} has no text field {text!r}. Its fields are {listing(names, 40)}. "
            "Name a nested one as in review.body."
        )
    return JsonTable(request=request, stored_schema=pa.schema(fields.values()), row_groups=(rows,), file=file)


def _arrow_type(name: str, types: set[type], largest: int) -> pa.DataType:
    """Return the type that holds all of a column's values unchanged."""
    if not types:
        return pa.null()
    if types == {bool}:
        return pa.bool_()
    if types == {int} and largest < 2**63:
        return pa.int64()
    # As a float, the id 1 would become 1.0, and two long ids could become one.
    if types == {float} or (types == {int, float} and largest <= 2**53 and column_key(name) != "id"):
        return pa.float64()
    return pa.string()


def as_text(value: Any) -> str | None:
    """Return a string or None as it is, and any other value as JSON."""
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
