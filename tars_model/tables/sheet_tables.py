"""The table in a CSV file or a workbook. Every value is text, so that `007` and `NA` stay what they are."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tars_model.tables.base import Table, TableRequest, numbered, string_array
from tars_model.tables.headers import Row

_Batches = Iterable[pa.Table]


@dataclass(frozen=True, kw_only=True)
class SheetTable(Table):
    """A sheet table is loaded in batches whose columns are known by position, as `as_batch` makes them."""

    load: Callable[[], _Batches]
    # Where each column of `stored_schema` is in a batch.
    positions: list[int]
    is_spreadsheet: bool = True

    @classmethod
    def of(cls, names: Sequence[str], batches: _Batches, load: Callable[[], _Batches], request: TableRequest) -> Table:
        """Count the rows. A column with no name gets one such as `column_3`, or is left out if it has no values."""
        unused = {position for position, name in enumerate(names) if not name}
        rows = 0
        for batch in batches:
            rows += len(batch)
            unused = {position for position in unused if not any(batch[position].cast(pa.binary()).to_pylist())}
        positions = [position for position in range(len(names)) if position not in unused]
        schema = pa.schema([(names[position] or f"column_{position + 1}", pa.string()) for position in positions])
        return cls(request=request, stored_schema=schema, row_groups=(rows,), load=load, positions=positions)

    def read_stored(self, columns: Sequence[str], start: int) -> Iterator[tuple[int, pa.Table]]:
        """Yield batches from the first row on. Columns of one name are joined, a line each."""
        return numbered(pa.table({name: self._column(batch, name) for name in columns}) for batch in self.load())

    def records(self) -> Iterator[tuple[str, list[tuple[str, Any]]]]:
        """Yield each row of a catalog with the number of its line."""
        for batch in self.load():
            for line, *cells in zip(
                *batch.select(["line", *map(str, self.positions)]).to_pydict().values(), strict=True
            ):
                yield f"line {line}", list(zip(self.stored_schema.names, cells, strict=True))

    def _column(self, batch: pa.Table, name: str) -> pa.ChunkedArray:
        column, *repeats = (batch[self.positions[index]] for index in self.stored_schema.get_all_field_indices(name))
        for repeat in repeats:
            separator = pc.if_else(pc.or_(pc.equal(column, ""), pc.equal(repeat, "")), "", "\n")
            column = pc.binary_join_element_wise(column, repeat, separator)
        return pc.if_else(pc.equal(column, ""), None, column)


def as_batch(rows: Sequence[Row], width: int) -> pa.Table:
    """Return rows as a column for each position, without the blanks around values, and a column `line`."""
    columns = {
        str(position): string_array([cells[position].strip() if position < len(cells) else "" for _, cells in rows])
        for position in range(width)
    }
    return pa.table(columns | {"line": [line for line, _ in rows]})
