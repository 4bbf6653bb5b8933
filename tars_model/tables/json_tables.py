"""Reads tables from JSON Lines, JSON and YAML. A column of mixed types, lists or objects is text that holds JSON."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, repeat
from typing import Any

import pyarrow as pa

from tars_model.errors import InputError, listing
from tars_model.tables.base import (
    BATCH_ROWS,
    BadFile,
    Table,
    TableRequest,
    WrongKindOfFile,
    column_key,
    group_spellings,
    numbered,
    string_array,
)
from tars_model.tables.documents import JSON_LINES_SUFFIXES, YAML_SUFFIXES, read_yaml, rows_of_columns
from tars_model.tables.text_files import TableFile, is_filler

# In a field's metadata: some of its values are lists.
HAS_LISTS = b"has_lists"
# pandas and Python write a missing value as NaN.
_CONSTANTS = {"NaN": None, "Infinity": math.inf, "-Infinity": -math.inf}
_DECODER = json.JSONDecoder(strict=False, parse_constant=_CONSTANTS.get)
_Record = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class JsonTable(Table):
    """A JSON table knows the types of the requested columns, and only the names of the others."""

    file: TableFile

    def read_stored(self, columns: Sequence[str], start: int) -> Iterator[tuple[int, pa.Table]]:
        """Yield batches from the first row on."""
        batches = map(_Records, _record_batches(self.file, self.request))
        return numbered(pa.table({name: self._column(records, name) for name in columns}) for records in batches)

    def _column(self, records: "_Records", name: str) -> pa.Array:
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


class _Records:
    """This is a batch of a file's records, whose keys may vary in spelling from one to the next."""

    def __init__(self, rows: list[_Record]) -> None:
        self.rows = rows

    @cached_property
    def keys(self) -> dict[str, None]:
        """Return the keys of all the records, in the order in which they first appear."""
        return dict.fromkeys(chain.from_iterable(self.rows))

    @cached_property
    def spellings(self) -> dict[str, list[str]]:
        """Return the keys, grouped by `column_key`."""
        return group_spellings(self.keys)

    def values(self, name: str) -> list[Any]:
        """Return each record's value under this name, or else under another spelling, or else as a nested field."""
        values = list(map(dict.get, self.rows, repeat(name)))
        if all(values):
            return values
        alike = self.spellings.get(column_key(name), [])
        others = [[row.get(key) for row in self.rows] for key in alike if key != name]
        outer, _, inner = name.partition(".")
        if inner:
            nested = _Records([value if isinstance(value, dict) else {} for value in self.values(outer)])
            others.append(nested.values(inner))
        for other in others:
            rows = zip(self.rows, values, other, strict=True)
            values = [value if name in row or value is not None else fallback for row, value, fallback in rows]
        return values


def open_json(file: TableFile, request: TableRequest) -> Table:
    """Check and count a file, and learn the names of all its fields and the types of the requested ones."""
    rows = 0
    names: dict[str, None] = {}
    types: dict[str, set[type]] = {name: set() for name in request.columns}
    largest = dict.fromkeys(types, 0)
    for records in map(_Records, _record_batches(file, request)):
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
    if rows and not _has_key_column(list(fields), request):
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


def _has_key_column(names: Sequence[str], request: TableRequest) -> bool:
    return bool(TableRequest(request.key_columns).find_in(names))


def _record_batches(file: TableFile, request: TableRequest) -> Iterator[list[_Record]]:
    if file.suffix in YAML_SUFFIXES:
        document = read_yaml(file)
    elif _is_one_document(file):
        document = _parse(file.read_bytes())
    else:
        yield from _line_batches(file)
        return
    records = _rows_in(document, file, request)
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        cause = f" ({records})" if isinstance(records, Exception) else ""
        raise _not_objects(file, f"{file} is not a whole list of objects, one for each row{cause}. Correct the file.")
    for start in range(0, len(records), BATCH_ROWS):
        yield records[start : start + BATCH_ROWS]


def _is_one_document(file: TableFile) -> bool:
    """Tell an array, an indented object or a lone line from JSON Lines."""
    lines = (line.strip() for block in file.blocks() for line in block.splitlines())
    first, *others = list(islice(filter(None, lines), 2)) or [b""]
    if not first.startswith(b"{"):
        return first.startswith(b"[")
    return not others or (not first.endswith(b"}") and file.suffix not in JSON_LINES_SUFFIXES)


def _rows_in(document: Any, file: TableFile, request: TableRequest) -> Any:
    """Return the rows that an object holds by columns or under a key. Any other object is itself one row."""
    if not isinstance(document, dict):
        return document
    if rows := rows_of_columns(document, request.key_columns):
        return rows
    if _has_text([document], request):
        return [document]
    fields = list(document.items())
    for path, value in fields:
        if isinstance(value, dict):
            fields += [(f"{path}.{key}", inner) for key, inner in value.items()]
    lists = {path: rows for path, rows in fields if isinstance(rows, list) and _has_text(rows, request)}
    if len(lists) > 1:
        raise BadFile(f"{file} has several lists of rows: {listing(lists)}. Save each as a file of its own.")
    return next(iter(lists.values()), [document])


def _has_text(rows: list[Any], request: TableRequest) -> bool:
    records = _Records([row for row in rows if isinstance(row, dict)])
    has_value = any(value is not None for value in records.values(request.key_columns[0]))
    return has_value or _has_key_column(list(records.keys), request)


def _line_batches(file: TableFile) -> Iterator[list[_Record]]:
    import msgspec  # not at the top: a bare GPU box has only torch, transformers and pyarrow

    for number, block in enumerate(file.blocks()):
        try:
            yield msgspec.json.Decoder(dict).decode_lines(block)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            yield _parse_lines(block, number, file)


def _parse_lines(block: bytes, block_number: int, file: TableFile) -> list[_Record]:
    """Parse a block that bends the standard, as with NaN or a broken character, or name its first bad line."""
    records = []
    for number, line in enumerate(block.splitlines(), 1):
        if isinstance(record := _parse(line), dict):
            records.append(record)
        elif not is_filler(line.decode(errors="replace").strip()):
            number += sum(earlier.count(b"\n") for earlier in islice(file.blocks(), block_number))
            message = f"{file}, line {number:,}: not a JSON object. JSON Lines has one on each line; correct the file."
            raise BadFile(message) if records or block_number else _not_objects(file, message)
    return records


def _parse(content: bytes) -> Any:
    """Return the value in some JSON, or else the parser's error."""
    try:
        return _DECODER.decode(content.decode(errors="surrogateescape"))
    except (ValueError, RecursionError) as error:
        return error


def _not_objects(file: TableFile, message: str) -> InputError:
    # Only these suffixes promise rows.
    return BadFile(message) if file.suffix in JSON_LINES_SUFFIXES else WrongKindOfFile(message)


def as_text(value: Any) -> str | None:
    """Return a string or None as it is, and any other value as JSON."""
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
