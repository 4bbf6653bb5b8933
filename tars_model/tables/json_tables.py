"""JSON Lines, and arrays of objects. A column of mixed types, of lists or of objects is text that holds their JSON.

Arrow parses each block whose columns have one plain type. It refuses any other, which then goes to `json`.
"""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tars_model.errors import InputError, listing
from tars_model.tables.base import (
    BadFile,
    Table,
    TableRequest,
    WholeTable,
    WrongKindOfFile,
    column_of,
    numbered,
    string_array,
)
from tars_model.tables.documents import JSON_LINES_SUFFIXES, YAML_SUFFIXES, read_yaml
from tars_model.tables.text_files import BLOCK_BYTES, TableFile, count_bytes, is_filler

SAMPLE_RECORDS = 100
# In a field's metadata: some of its values are lists.
HAS_LISTS = b"has_lists"
_PLAIN_TYPES = {
    frozenset(): pa.null(),
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}
_Record = dict[str, Any]


class _ColumnTypes:
    """Learns the requested columns' types. Of the others, it knows only the names that the first records have."""

    def __init__(self, sample: Sequence[_Record], request: TableRequest) -> None:
        self.request = request
        self.sample_names = list(dict.fromkeys(key for record in sample for key in record))
        spellings = dict(request.find_in(self.sample_names))
        self.types: dict[str, set[type]] = {spellings.get(name, name): set() for name in request.columns}
        self.add(sample)

    def add(self, records: Sequence[_Record]) -> None:
        for name, types in self.types.items():
            values = (_value_at(record, name) for record in records)
            types.update(str if _is_huge(value) else type(value) for value in values if value is not None)

    @property
    def requested(self) -> pa.Schema:
        return pa.schema(
            pa.field(
                name,
                _PLAIN_TYPES.get(frozenset(types), pa.string()),
                metadata={HAS_LISTS: ""} if list in types else None,
            )
            for name, types in self.types.items()
        )

    def schema(self, file: TableFile, rows: int) -> pa.Schema:
        fields = {name: pa.field(name, pa.null()) for name in self.sample_names}
        fields |= {field.name: field for field in self.requested if self.types[field.name]}
        usable = [name for name in fields if self.types.get(name) != {dict}]
        if rows and not TableRequest(self.request.key_columns).find_in(usable):
            raise WrongKindOfFile(
                f"{file} has no text field {self.request.key_columns[0]!r}. Its fields are "
                f"{listing(self.sample_names, 40)}. Name a nested one as in review.body."
            )
        return pa.schema(fields.values())


@dataclass(frozen=True, kw_only=True)
class JsonLinesTable(Table):
    file: TableFile

    def read_stored(self, columns: Sequence[str], start: int) -> Iterator[tuple[int, pa.Table]]:
        schema = pa.schema([self.stored_schema.field(name) for name in columns])
        with self.file.open_utf8() as stream:
            tables = (
                _parse_plain_types(block, schema) or _as_table(list(_records(io.BytesIO(block), self.file)), schema)
                for block in self.file.blocks(stream)
            )
            yield from numbered(tables)


def open_json(file: TableFile, request: TableRequest) -> Table:
    with file.open_utf8() as stream:
        first_block = next(file.blocks(stream), b"")
    if first_block.lstrip().startswith(b"["):
        return WholeTable.of(partial(_load_array, file, request), request)
    types = _ColumnTypes(list(islice(_records(io.BytesIO(first_block), file), SAMPLE_RECORDS)), request)
    rows = 0
    line = 1
    with file.open_utf8() as stream:
        for block in file.blocks(stream):
            if table := _parse_plain_types(block, types.requested):
                rows += len(table)
            else:
                records = list(_records(io.BytesIO(block), file, line))
                types.add(records)
                rows += len(records)
            line += count_bytes(block, "\n")
    return JsonLinesTable(request=request, stored_schema=types.schema(file, rows), row_groups=(rows,), file=file)


def open_yaml(file: TableFile, request: TableRequest) -> Table:
    return WholeTable.of(partial(_load_array, file, request), request)


def _load_array(file: TableFile, request: TableRequest) -> pa.Table:
    records = read_yaml(file) if file.suffix in YAML_SUFFIXES else _parse_json(file.read_bytes())
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise _not_objects(file, f"{file} is not a whole list of objects, one for each row. Correct the file.", True)
    types = _ColumnTypes(records[:SAMPLE_RECORDS], request)
    types.add(records)
    return _as_table(records, types.schema(file, len(records)))


def _parse_plain_types(block: bytes, schema: pa.Schema) -> pa.Table | None:
    if not block.lstrip().startswith(b"{"):  # Arrow crashes on a leading `null`
        return None
    try:
        # Given the types, Arrow does not take a text such as 2024-01-01 for a date.
        options = pyarrow.json.ParseOptions(_nested(schema), unexpected_field_behavior="ignore")
        in_two_threads = pyarrow.json.ReadOptions(block_size=max(len(block), BLOCK_BYTES) // 2 + 1)
        table = pyarrow.json.read_json(pa.BufferReader(block), in_two_threads, options)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return None
    table = table.drop_columns([name for name in schema.names if "." in name])
    return pa.table([_nan_as_null(column_of(table, name)) for name in schema.names], schema=schema)


def _nested(schema: pa.Schema) -> pa.Schema:
    """`a.b` as a struct. It also stays as a column of nulls, so that Arrow refuses a key that is spelt `a.b`."""
    parts = [pa.schema([(name, pa.null()) for name in schema.names if "." in name])]
    for field in schema:
        outer, *inner = field.name.split(".")
        kind = field.type
        for name in reversed(inner):
            kind = pa.struct([(name, kind)])
        parts.append(pa.schema([(outer, kind)]))
    return pa.unify_schemas(parts)


def _nan_as_null(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.is_nan(column), None, column) if pa.types.is_floating(column.type) else column


def _records(lines: Iterable[bytes], file: TableFile, first_line: int = 1) -> Iterator[_Record]:
    is_first = first_line == 1
    for number, line in enumerate(lines, first_line):
        record = _parse_json(line)
        if isinstance(record, dict):
            is_first = False
            yield record
        elif not is_filler(line.decode(errors="replace").strip()):
            message = f"{file}, line {number:,}: not a JSON object. JSON Lines has one on each line; correct the file."
            raise _not_objects(file, message, is_first)


def _parse_json(content: bytes) -> Any:
    try:
        return json.loads(content.decode(errors="surrogateescape").lstrip("\ufeff"), strict=False)
    except (ValueError, RecursionError):
        return None


def _not_objects(file: TableFile, message: str, is_at_start: bool) -> InputError:
    """Only `.jsonl` and `.ndjson` promise rows."""
    may_be_other = is_at_start and file.suffix not in JSON_LINES_SUFFIXES
    return WrongKindOfFile(message) if may_be_other else BadFile(message)


def _value_at(record: _Record, name: str) -> Any:
    if name in record or "." not in name:
        value = record.get(name)
        return None if value != value else value  # pandas and Python write a missing value as NaN
    outer, inner = name.split(".", 1)
    return _value_at(record[outer], inner) if isinstance(record.get(outer), dict) else None


def _is_huge(value: Any) -> bool:
    return type(value) is int and not -(2**63) <= value < 2**63


def _as_table(records: Sequence[_Record], schema: pa.Schema) -> pa.Table:
    def column(field: pa.Field) -> pa.Array:
        if pa.types.is_null(field.type):
            return pa.nulls(len(records))
        values = [_value_at(record, field.name) for record in records]
        return string_array(list(map(as_text, values))) if field.type == pa.string() else pa.array(values, field.type)

    return pa.table([column(field) for field in schema], schema=schema)


def as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
