"""Reads a `.txt` file as one text, or as a text a line."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from tars_model.tables.base import Table, TableRequest, WholeTable, numbered
from tars_model.tables.fasttext import with_marks_as_labels
from tars_model.tables.text_files import TableFile


def open_text(file: TableFile, request: TableRequest) -> Table:
    """Read a file as a table of one text."""
    return WholeTable.of(partial(_load, file, request.key_columns[0]), request)


def _load(file: TableFile, column: str) -> pa.Table:
    return pa.table({column: pa.array([file.read_bytes().replace(b"\r\n", b"\n").strip()]).view(pa.string())})


@dataclass(frozen=True, kw_only=True)
class LinesTable(Table):
    """A table of lines has a row for each line of a file that is not blank."""

    file: TableFile

    def read_stored(self, columns: Sequence[str], start: int) -> Iterator[tuple[int, pa.Table]]:
        """Yield batches from the first line on."""
        blocks = ([line.strip() for line in block.splitlines()] for block in self.file.blocks())
        arrays = (pa.array(filter(None, lines), pa.binary()).view(pa.string()) for lines in blocks)
        return numbered(pa.table([array], schema=self.stored_schema) for array in arrays)


def open_lines(file: TableFile, request: TableRequest) -> Table:
    """Count a file as a table with a text on each line."""
    schema = pa.schema([(request.key_columns[0], pa.string())])
    table = LinesTable(request=request, stored_schema=schema, row_groups=(), file=file)
    rows = sum(len(batch) for _, batch in table.read_stored(schema.names, 0))
    return with_marks_as_labels(replace(table, row_groups=(rows,)))
