"""The header of a CSV file or a sheet, which may stand below a title, and the rows under it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

import pyarrow as pa

from tars_model.tables.base import BadFile, TableRequest, WrongKindOfFile, column_key, string_array
from tars_model.tables.text_files import is_filler

MOST_ROWS_ABOVE = 20


@dataclass(frozen=True)
class Header:
    names: list[str]
    # How many of the requested columns it names.
    matches: int
    rows_above: Sequence[Sequence[str]]

    @classmethod
    def find(cls, first_rows: Sequence[Sequence[str]], request: TableRequest) -> "Header | None":
        """The first of the rows that name the most requested columns, one of them a key column."""
        wanted = set(map(column_key, request.columns))
        candidates = []
        for number, row in enumerate(first_rows):
            names = [cell.strip() for cell in row]
            keys = set(map(column_key, names))
            if not keys.isdisjoint(map(column_key, request.key_columns)):
                while not names[-1]:
                    names.pop()
                candidates.append(cls(names, len(keys & wanted), first_rows[:number]))
        return max(candidates, key=lambda header: header.matches, default=None)

    def check_title(self, file: object, request: TableRequest) -> tuple[str, ...]:
        """In a file with no header, a value such as `name` may pass for one. Refuses, or gives a notice if in doubt."""

        def is_full(row: Sequence[str]) -> bool:
            return sum(not is_filler(cell.strip()) for cell in row) == len(self.names)

        full_rows = len(list(takewhile(is_full, reversed(self.rows_above))))
        if self.matches > 1 or not full_rows:
            return ()
        has_usual_column = column_key(request.key_columns[0]) in map(column_key, self.names)
        # A title may have two lines above a lone column, and a comma above two.
        most_title_rows = has_usual_column + (len(self.names) == 1)
        if full_rows > most_title_rows:
            raise no_header(file, self.rows_above, request)
        return (f"{file}: row {len(self.rows_above) + 1} is taken for the header, and all above it for a title.",)

    def body(self, rows: Iterable[tuple[int, list[str]]], file: object) -> Iterator[tuple[int, list[str]]]:
        """Without blanks around cells, blank rows and repeats of the header. A short row stays short."""
        width = len(self.names)
        for line, row in rows:
            cells = [cell.strip() for cell in row]
            # In a lone column, an empty cell or the header's own word is a value like any other.
            is_lone_cell = width == len(cells) == 1
            if not is_lone_cell and (cells == self.names or all(map(is_filler, cells))):
                continue
            if any(cells[width:]):
                raise BadFile(
                    f"{file}, line {line}: more values than the header has columns. "
                    "Name every column, and put quotes around values that contain the separator."
                )
            yield line, cells[:width]


def column_at(rows: Sequence[tuple[int, list[str]]], index: int) -> pa.Array:
    return string_array([(cells[index] or None) if index < len(cells) else None for _, cells in rows])


def no_header(file: object, first_rows: Sequence[Sequence[str]], request: TableRequest) -> WrongKindOfFile:
    start = next((",".join(row).strip()[:200] for row in first_rows if "".join(row).strip()), "")
    wanted = request.key_columns[0]
    # Only a catalog is known by its ids.
    remedy = "Add a header row." if wanted == "id" else "Name the column with --text-column, or add a header row."
    return WrongKindOfFile(f"{file} has no header with the column {wanted!r}; it starts with {start!r}. {remedy}")
