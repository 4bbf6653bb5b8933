"""The source for tables in memory: pandas, Polars, Arrow, `datasets` and Ray."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pipeline.inputs.base import DescribedInput, Input, Scope, Source
from tars_model.fingerprints import DIGITS
from tars_model.tables.base import Table, TableRequest
from tars_model.tables.frames import as_arrow, is_frame, is_table, open_frame

HASHED_ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True, kw_only=True)
class MemoryInput(Input):
    """A memory input is a table that the caller holds, known by a hash of its content."""

    table: pa.Table
    content: str

    @classmethod
    def of(cls, table: Any, name: str) -> "MemoryInput":
        """Convert a table to Arrow, and hash it."""
        arrow = as_arrow(table)
        digest = hashlib.sha256()
        for start in range(0, len(arrow), HASHED_ROWS_AT_ONCE):
            digest.update(serialise(arrow.slice(start, HASHED_ROWS_AT_ONCE).replace_schema_metadata().combine_chunks()))
        content = digest.hexdigest()[:DIGITS]
        # It has no time, so its content stands for one.
        return cls(name=name, size=len(arrow), modified_ns=int(content[:15], 16), table=arrow, content=content)

    def open(self, request: TableRequest) -> Table:
        """Describe the table."""
        return open_frame(self.table, request)

    def fingerprint(self) -> str:
        """Return the hash of the content."""
        return self.content


class MemorySource(Source):
    """The memory source takes data frames, dicts of columns and lists of rows."""

    def accepts(self, given: Any) -> bool:
        """Tell whether the input is a table in memory."""
        return is_table(given)

    def list_inputs(self, given: Sequence[Any], scope: Scope) -> list[Input]:
        """Name the tables `table`, `table-2` and so on."""
        tables = [pick_split(table, scope.split) for table in given]
        return [
            MemoryInput.of(table, f"table-{number}" if number > 1 else "table")
            for number, table in enumerate(tables, 1)
        ]


def describe_table(table: Any, columns: Sequence[str], name: str) -> DescribedInput:
    """Describe a table in memory, so that its columns are found as a file's are."""
    listed = MemoryInput.of(table, name)
    return DescribedInput(listed, listed.open(TableRequest(tuple(columns))))


def pick_split(table: Any, split: str | None) -> Any:
    """Return that split of a `datasets.DatasetDict`. If it has none such, `as_arrow` later says which it has."""
    return table[split] if isinstance(table, dict) and is_frame(table.get(split)) else table


def serialise(table: pa.Table) -> pa.Buffer:
    """Return a table's own rows as bytes. A pickled slice would bring the whole of the buffers that it was cut from."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()
