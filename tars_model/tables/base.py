"""What a table of any format offers: its columns, its number of rows, and those rows as Arrow."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tars_model.errors import InputError

# A batch ends at whichever of these it reaches first.
BATCH_ROWS = 2048
BATCH_BYTES = 16 << 20


class BadFile(InputError):
    """A file is damaged, gone or changing. A scoring run finishes the other files first."""


class WrongKindOfFile(InputError):
    """A file is no table, or not the one that was asked for. A folder of documents may well hold such files."""


@dataclass(frozen=True)
class TableRequest:
    """A request names the columns that a caller looks for, which also show where a file's header is."""

    # A file with none of these is some other table. The first is the usual one.
    key_columns: tuple[str, ...]
    other_columns: tuple[str, ...] = ()
    # The encoding of a file that is not UTF-8. None to detect it.
    encoding: str | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """Return all the requested columns."""
        return (*self.key_columns, *self.other_columns)

    @property
    def is_for_catalog(self) -> bool:
        """Tell whether the table is to hold labels, which are known by their ids, and not texts."""
        return self.key_columns[0] == "id"

    def find_in(self, names: Sequence[str]) -> list[tuple[str, str]]:
        """Pair each requested column with its own name among `names`, or else with each other spelling of it."""
        spellings = group_spellings(names)
        found = []
        for wanted in dict.fromkeys(self.columns):
            alike = spellings.get(column_key(wanted), [])
            found += [(wanted, name) for name in ([wanted] if wanted in alike else alike)]
        return found


def column_key(name: str) -> str:
    """Return a form of a column's name that is the same for `Label ID` and `label_id`."""
    return re.sub(r"[\s-]+", "_", name.strip()).casefold()


def group_spellings(names: Iterable[str]) -> dict[str, list[str]]:
    """Group distinct names by their `column_key`."""
    groups: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        groups.setdefault(column_key(name), []).append(name)
    return groups


@dataclass(frozen=True, kw_only=True)
class Table(ABC):
    """A table is an input whose columns and rows have been counted. It pickles, so that a worker can read its rows."""

    request: TableRequest
    stored_schema: pa.Schema
    # The number of rows in each stretch at whose start reading can begin.
    row_groups: tuple[int, ...]
    # Warnings for the user.
    notices: tuple[str, ...] = ()
    # Whether it is CSV or a sheet, where people type the names and every value is text.
    is_spreadsheet: bool = False

    @abstractmethod
    def read_stored(self, columns: Sequence[str], start: int) -> Iterator[tuple[int, pa.Table]]:
        """Yield batches, each with the number of its first row, from the row group that holds the row `start`."""

    @property
    def rows(self) -> int:
        """Return the number of rows."""
        return sum(self.row_groups)

    @cached_property
    def _fields(self) -> list[pa.Field]:
        stored = set(self.stored_schema.names)
        nested = [inner for field in self.stored_schema for inner in _inner_fields(field)]
        return [*self.stored_schema, *(field for field in nested if field.name not in stored)]

    @cached_property
    def loose_names(self) -> list[tuple[str, str]]:
        """Return the requested columns that the table spells in another way, each with that spelling."""
        found = self.request.find_in([field.name for field in self._fields])
        return [(wanted, stored) for wanted, stored in found if wanted != stored]

    @cached_property
    def schema(self) -> pa.Schema:
        """Return every column that can be read: stored ones, nested ones such as `review.body`, and requested ones."""
        respelt = [
            field.with_name(wanted)
            for wanted, stored in self.loose_names
            for field in self._fields
            if field.name == stored
        ]
        return pa.schema([*self._fields, *respelt])

    def read(self, columns: Sequence[str], start: int = 0) -> Iterator[tuple[int, pa.Table]]:
        """Yield batches as `read_stored` does, for any names in `schema`."""
        spellings = dict(self.loose_names)
        stored = {name: spellings.get(name, name) for name in columns}
        for first, batch in self.read_stored(list(dict.fromkeys(stored.values())), start):
            yield first, pa.table({name: column_of(batch, stored[name]) for name in columns})

    def records(self) -> Iterator[tuple[str, list[tuple[str, Any]]]]:
        """Yield each row of a small table: where it is, and its values under their stored names."""
        for first, batch in self.read_stored(self.stored_schema.names, 0):
            for number, row in enumerate(batch.to_pylist(), first + 1):
                yield f"row {number}", list(row.items())


@dataclass(frozen=True, kw_only=True)
class WholeTable(Table):
    """A whole table is loaded at once, and again for reading, so that a corpus of many is never all in memory."""

    load: Callable[[], pa.Table]

    @classmethod
    def of(cls, load: Callable[[], pa.Table], request: TableRequest, notices: tuple[str, ...] = ()) -> Table:
        """Describe the table that `load` returns."""
        table = load()
        return cls(request=request, stored_schema=table.schema, row_groups=(len(table),), notices=notices, load=load)

    def read_stored(self, columns: Sequence[str], start: int) -> Iterator[tuple[int, pa.Table]]:
        """Yield slices of the loaded table."""
        table = self.load()
        size = rows_per_batch(table.nbytes, len(table))
        for first in range(start, len(table), size):
            yield first, table.slice(first, size)


def rows_per_batch(size: int, rows: int) -> int:
    """Return how many rows make a batch, where `rows` of them take `size` bytes."""
    return max(1, min(BATCH_ROWS, BATCH_BYTES * rows // max(1, size)))


def numbered(batches: Iterable[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
    """Yield each batch that has rows, with the number of its first row."""
    first = 0
    for batch in filter(len, batches):
        yield first, batch
        first += len(batch)


def column_of(table: pa.Table, name: str) -> pa.ChunkedArray:
    """Return a column, or a nested field such as `review.body`."""
    if table.schema.get_all_field_indices(name):
        return table[name]
    outer, *inner = name.split(".")
    return pc.struct_field(table[outer], inner)


def string_array(values: Sequence[str | None]) -> pa.Array:
    """Make an Arrow array of strings. A broken character stays invalid UTF-8, which costs only that row its text."""
    try:
        return pa.array(values, pa.string())
    except UnicodeError:
        raw = [
            value and re.sub(r"[\ud800-\udfff]", "\udcff", value).encode(errors="surrogateescape") for value in values
        ]
        return pa.array(raw, pa.binary()).view(pa.string())


def _inner_fields(field: pa.Field) -> Iterator[pa.Field]:
    if pa.types.is_struct(field.type):
        for inner in field.flatten():
            yield inner
            yield from _inner_fields(inner)
