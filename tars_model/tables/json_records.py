"""Finds the records in a JSON Lines, JSON or YAML file, and the values in those records."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice, repeat
from typing import Any

from tars_model.errors import InputError, listing
from tars_model.tables.base import BATCH_ROWS, BadFile, TableRequest, WrongKindOfFile, column_key, group_spellings
from tars_model.tables.documents import JSON_LINES_SUFFIXES, YAML_SUFFIXES, read_yaml, rows_of_columns
from tars_model.tables.text_files import TableFile, is_filler

# pandas and Python write a missing value as NaN.
_CONSTANTS = {"NaN": None, "Infinity": math.inf, "-Infinity": -math.inf}
_DECODER = json.JSONDecoder(strict=False, parse_constant=_CONSTANTS.get)
_Record = dict[str, Any]


class Records:
    """A batch of a file's records, whose keys may vary in spelling from one to the next."""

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
            nested = Records([value if isinstance(value, dict) else {} for value in self.values(outer)])
            others.append(nested.values(inner))
        for other in others:
            rows = zip(self.rows, values, other, strict=True)
            values = [value if name in row or value is not None else fallback for row, value, fallback in rows]
        return values


def has_key_column(names: Sequence[str], request: TableRequest) -> bool:
    """Tell whether one of the names is a key column, however it is spelt."""
    return bool(TableRequest(request.key_columns).find_in(names))


def record_batches(file: TableFile, request: TableRequest) -> Iterator[Records]:
    """Yield a file's records in batches."""
    if file.suffix in YAML_SUFFIXES:
        document = read_yaml(file)
    elif _is_one_document(file):
        document = _parse(file.read_bytes())
    else:
        yield from map(Records, _line_batches(file))
        return
    records = _rows_in(document, file, request)
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        cause = f" ({records})" if isinstance(records, Exception) else ""
        raise _not_objects(file, f"{file} is not a whole list of objects, one for each row{cause}. Correct the file.")
    for start in range(0, len(records), BATCH_ROWS):
        yield Records(records[start : start + BATCH_ROWS])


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
    records = Records([row for row in rows if isinstance(row, dict)])
    has_value = any(value is not None for value in records.values(request.key_columns[0]))
    return has_value or has_key_column(list(records.keys), request)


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
