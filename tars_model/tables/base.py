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

BATCH_ROWS = 2048


class BadFile(InputError):
    """It is damaged, gone or changing. A scoring run finishes the other files first."""


class WrongKindOfFile(InputError):
    """It is no table, or not the one that was asked for. A folder of documents may well hold such files."""


@dataclass(frozen=True)
class TableRequest:
    """The columns that a caller looks for, which also show where a file's header is."""

    # A file with none of these is some other table. The first is the usual one.
    key_columns: tuple[str, ...]
    other_columns: tuple[str, ...] = ()
    # Of a file that is not UTF-8. None to detect it.
    encoding: str | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.key_columns, *self.other_columns)

    def find_in(self, names: Sequence[str]) -> list[tuple[str, str]]:
        """Each requested column with a name that stands for it: its own, or else any that is typed loosely."""
        found = []
        for wanted in dict.fromkeys(self.columns):
            alike = [name for name in names if column_key(name) == column_key(wanted)]
            found += [(wanted, name) for name in ([wanted] if wanted in names else alike)]
        return found


def column_key(name: str) -> str:
    """The same for `Label ID` and `label_id`."""
    return re.sub(r"[\s-]+", "_", name.strip()).casefold()


@dataclass(frozen=True, kw_only=True)
class Table(ABC):
    """A table that has been looked through. It pickles, so that a worker can read its rows."""

    request: TableRequest
    stored_schema: pa.Schema
    # The rows in each stretch at whose start reading can begin.
    row_groups: tuple[int, ...]
    # What its owner should be warned of.
    notices: tuple[str, ...] = ()
    # Whether it is CSV or a sheet, where people type the names and every value is text.
    is_spreadsheet: bool = False

    @abstractmethod
    def read_stored(self, columns: Sequence[str], start: int) -> Iterator[tuple[int, pa.Table]]:
        """Batches, each with the number of its first row, from the row group that holds the row `start`."""

    @property
    def rows(self) -> int:
        return sum(self.row_groups)

    @cached_property
    def _fields(self) -> list[pa.Field]:
        nested = [inner for field in self.stored_schema for inner in _inner_fields(field)]
        return [*self.stored_schema, *(field for field in nested if field.name not in self.stored_schema.names)]

    @cached_property
    def loose_names(self) -> list[tuple[str, str]]:
        """The requested columns that it spells in another way, with that spelling."""
        found = self.request.find_in([field.name for field in self._fields])
        return [(wanted, stored) for wanted, stored in found if wanted != stored]

    @cached_property
    def schema(self) -> pa.Schema:
        """Every name that can be read: the stored ones, nested ones such as `review.body`, and the requested ones."""
        fields = {field.name: field for field in self._fields}
        return pa.schema([*self._fields, *(fields[stored].with_name(wanted) for wanted, stored in self.loose_names)])

    def read(self, columns: Sequence[str], start: int = 0) -> Iterator[tuple[int, pa.Table]]:
        """As `read_stored`, for any names in `schema`."""
        stored = {name: dict(self.loose_names).get(name, name) for name in columns}
        for first, batch in self.read_stored(list(dict.fromkeys(stored.values())), start):
            yield first, pa.table({name: column_of(batch, stored[name]) for name in columns})

    def records(self) -> Iterator[tuple[str, list[tuple[str, Any]]]]:
        """For a small table: where each row is, and its values under their stored names."""
        for first, batch in self.read_stored(self.stored_schema.names, 0):
            for number, row in enumerate(batch.to_pylist(), first + 1):
                yield f"row {number}", list(row.items())


@dataclass(frozen=True, kw_only=True)
class WholeTable(Table):
    """One that is loaded at once. It is loaded again for reading, so that a corpus of many is never all in memory."""

    load: Callable[[], pa.Table]

    @classmethod
    def of(cls, load: Callable[[], pa.Table], request: TableRequest, notices: tuple[str, ...] = ()) -> Table:
        table = load()
        return cls(request=request, stored_schema=table.schema, row_groups=(len(table),), notices=notices, load=load)

    def read_stored(self, columns: Sequence[str], start: int) -> Iterator[tuple[int, pa.Table]]:
        table = self.load()
        for first in range(start, len(table), BATCH_ROWS):
            yield first, table.slice(first, BATCH_ROWS)


def numbered(batches: Iterable[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
    first = 0
    for batch in filter(len, batches):
        yield first, batch
        first += len(batch)


def column_of(table: pa.Table, name: str) -> pa.ChunkedArray:
    if name in table.column_names:
        return table[name]
    outer, *inner = name.split(".")
    return pc.struct_field(table[outer], inner)


def string_array(values: Sequence[str | None]) -> pa.Array:
    """A broken character is left as bytes that are not UTF-8, which costs one row its text and not the file."""
    try:
        return pa.array(values, pa.string())
    except UnicodeError:
        raw = [value and value.encode(errors="surrogatepass") for value in values]
        return pa.array(raw, pa.binary()).view(pa.string())


def _inner_fields(field: pa.Field) -> Iterator[pa.Field]:
    if pa.types.is_struct(field.type):
        for inner in field.flatten():
            yield inner
            yield from _inner_fields(inner)
