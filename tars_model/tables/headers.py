"""Finds the header of a CSV file or a sheet, which may stand below a title, and the rows of data under it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from tars_model.tables.base import BadFile, TableRequest, WrongKindOfFile, column_key
from tars_model.tables.text_files import is_filler

MOST_ROWS_ABOVE = 20
# The number of a row's first line, and its cells.
Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Header:
    """A header is the row that names the columns, with the rows around it that are not data either."""

    request: TableRequest
    # An empty string for a column with no name.
    names: list[str]
    rows_above: list[list[str]]
    rows_below: list[list[str]]

    @classmethod
    def find(cls, first_rows: Sequence[Sequence[str]], request: TableRequest) -> "Header | None":
        """Return the best of the rows that name a key column, if there is one."""
        rows = [[cell.strip() for cell in row] for row in first_rows]
        keys = set(map(column_key, request.key_columns))
        candidates = [
            cls(request, row, rows[:number], _further_header_rows(row, rows[number + 1 : number + 3]))
            for number, row in enumerate(rows)
            if not keys.isdisjoint(map(column_key, row))
        ]
        return max(candidates, key=Header.rank, default=None)

    def rank(self) -> tuple[bool, bool, bool, int]:
        """Rank a candidate: the first with the usual key column wins, unless it is a one-word title."""
        # Under the header `label,name`, a cell may well say "id".
        names_two_fields = self.request.is_for_catalog and len(self.request.find_in(self.names)) > 1
        return names_two_fields, self._has_usual_column, _filled(self.names) > 1, -len(self.rows_above)

    @property
    def leading_rows(self) -> list[list[str]]:
        """Return all the rows above the data."""
        return [*self.rows_above, self.names, *self.rows_below]

    @property
    def suspect_starts(self) -> set[str]:
        """Return the first values with which a blank row or a repeat of the header can start."""
        return {"", *(row[0] for row in self.leading_rows if row)}

    @property
    def _has_usual_column(self) -> bool:
        return column_key(self.request.key_columns[0]) in map(column_key, self.names)

    def check(self, file: object) -> list[str]:
        """Refuse a row that may be data, in which a value such as `text` passes for a name. Return any warning."""
        if len(self.request.find_in(self.names)) > 1:
            return []
        width = _filled(self.names)
        full_rows = len(list(takewhile(lambda row: _filled(row) == width, reversed(self.rows_above))))
        # A title may have two lines above a lone column. Above others it may have one, unless the name is the
        # word "text", which is too often a value.
        most_title_rows = self._has_usual_column + (width == 1)
        if width > 1 and self.request.key_columns[0] == "text":
            most_title_rows = 0
        where = f"{file}: row {len(self.rows_above) + 1}"
        if full_rows > most_title_rows or self.names[0].isdigit():
            raise WrongKindOfFile(
                f"{where}, {','.join(self.names)[:200]!r}, looks more like data than like a header. "
                "Add a header row. If that is the header, put an empty row between it and any title."
            )
        return [f"{where} is taken for the header, and all above it for a title."] if full_rows else []

    def body(self, rows: Iterable[Row], file: object) -> Iterator[Row]:
        """Yield the rows of data, without blank rows and repeats of the header. A short row stays short."""
        width = len(self.names)
        named_width = len(trimmed(self.names))
        repeated = [trimmed(row) for row in self.leading_rows]
        suspect_starts = self.suspect_starts
        for line, cells in rows:
            # In a lone column, an empty cell or the header's own word is a value like any other.
            if len(cells) != width or (width > 1 and cells[0].strip() in suspect_starts):
                values = trimmed(cells)
                if values in repeated or all(map(is_filler, values)):
                    continue
                if len(cells) > width and len(values) > named_width:
                    raise BadFile(
                        f"{file}, line {line}: more values than the header has columns. "
                        "Name every column, and put quotes around values that contain the separator."
                    )
            yield line, cells


def trimmed(cells: Iterable[str]) -> list[str]:
    """Return a row without the blanks around its values, and without the empty cells at its end."""
    values = [cell.strip() for cell in cells]
    while values and not values[-1]:
        values.pop()
    return values


def no_header(file: object, first_rows: Iterable[Sequence[str]], request: TableRequest) -> WrongKindOfFile:
    """Return the error for a file in which no row names a key column."""
    start = next((",".join(row).strip()[:200] for row in first_rows if "".join(row).strip()), "")
    remedy = (
        "Add a header row." if request.is_for_catalog else "Name the column with --text-column, or add a header row."
    )
    return WrongKindOfFile(
        f"{file} has no header with the column {request.key_columns[0]!r}; it starts with {start!r}. {remedy}"
    )


def _filled(row: Sequence[str]) -> int:
    return sum(not is_filler(cell) for cell in row)


def _further_header_rows(names: list[str], next_rows: list[list[str]]) -> list[list[str]]:
    """Return those of the next rows in which a survey tool describes its columns."""

    def describes_columns(row: list[str]) -> bool:
        has_import_ids = row[0].startswith('{"ImportId"')
        has_answer_types = not row[0] and not {"Open-Ended Response", "Response"}.isdisjoint(row)
        # As `Response ID` under `ResponseId`.
        spells_names_out = any(
            " " in cell and cell.replace(" ", "").casefold() == name.casefold()
            for cell, name in zip(row, names, strict=False)
        )
        return has_import_ids or has_answer_types or spells_names_out

    last = max((number for number, row in enumerate(next_rows, 1) if row and describes_columns(row)), default=0)
    return next_rows[:last]
