"""Reads Excel workbooks. The table is on every visible sheet that has its header, and is read as CSV is."""

import datetime
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from tars_model.errors import listing
from tars_model.tables.base import BATCH_ROWS, Table, TableRequest, WrongKindOfFile, column_key
from tars_model.tables.headers import MOST_ROWS_ABOVE, Header, no_header, trimmed
from tars_model.tables.sheet_tables import SheetTable, as_batch
from tars_model.tables.text_files import MOST_BYTES_AT_ONCE, TableFile

# The rows of each sheet, by its title.
_Sheets = dict[str, list[list[str]]]


def open_excel(file: TableFile, request: TableRequest) -> Table:
    """Check and count a workbook."""
    names, batches, notices = _read_workbook(file, request)
    table = SheetTable.of(names, batches, partial(_load, file, request), request)
    return replace(table, notices=tuple(notices))


def _load(file: TableFile, request: TableRequest) -> list[pa.Table]:
    return _read_workbook(file, request)[1]


def _read_workbook(file: TableFile, request: TableRequest) -> tuple[list[str], list[pa.Table], list[str]]:
    """Return the columns' names, the batches of rows and any warnings. The sheets' columns are matched by name."""
    sheets, formula_notices = _visible_sheets(file)
    headers, header_notices = _find_headers(sheets, file, request)
    names: dict[tuple[str, int], str] = {}
    records = []
    for title, header in headers.items():
        start = len(header.leading_rows)
        # In a sheet, a value beyond the header cannot come from a stray separator.
        width = max(map(len, sheets[title]))
        own_names = header.names + [""] * (width - len(header.names))
        keys = list(map(column_key, own_names))
        columns = [(key, keys[:position].count(key)) for position, key in enumerate(keys)]
        for column, name in zip(columns, own_names, strict=True):
            names.setdefault(column, name)
        body = replace(header, names=own_names).body(enumerate(sheets[title][start:], start + 1), file)
        records += [(line, dict(zip(columns, cells, strict=False))) for line, cells in body]
    aligned = [(line, [record.get(column, "") for column in names]) for line, record in records]
    batches = [as_batch(aligned[at : at + BATCH_ROWS], len(names)) for at in range(0, len(aligned), BATCH_ROWS)]
    return list(names.values()), batches, formula_notices + header_notices


def _find_headers(sheets: _Sheets, file: TableFile, request: TableRequest) -> tuple[dict[str, Header], list[str]]:
    """Return the header of each sheet that is to be read, and any warnings."""
    headers: dict[str, Header] = {}
    notices = []
    problem = no_header(file, chain.from_iterable(sheets.values()), request)
    for title, rows in sheets.items():
        # A catalog's further sheets are likelier to be other versions of it than more labels.
        if (header := Header.find(rows[:MOST_ROWS_ABOVE], request)) and not (headers and request.is_for_catalog):
            try:
                notices += header.check(f"{file}, sheet {title!r}")
                headers[title] = header
            except WrongKindOfFile as error:
                problem = error
    if not headers:
        raise problem
    if left_out := [title for title, rows in sheets.items() if any(map(any, rows)) and title not in headers]:
        notices.append(
            f"{file}: the table is read from the sheets {listing(headers)}, and not from {listing(left_out)}."
        )
    return headers, notices


def _visible_sheets(file: TableFile) -> tuple[_Sheets, list[str]]:
    """Return the sheets' cells as text, and a warning if a formula stands in for its value."""
    import openpyxl  # it takes a while to import

    sheets: _Sheets = {}
    notices: list[str] = []
    with file.open() as stored, warnings.catch_warnings(action="ignore", category=UserWarning):
        if sum(member.file_size for member in zipfile.ZipFile(stored).infolist()) > MOST_BYTES_AT_ONCE:
            raise file.too_large("unpacks to")
        computed = openpyxl.load_workbook(stored, read_only=True, data_only=True)
        for sheet in openpyxl.load_workbook(stored, read_only=True).worksheets:
            if sheet.sheet_state != "visible":
                continue
            rows = sheets[sheet.title] = []
            for cells in _computed_cells(sheet, computed[sheet.title]):
                texts = [_cell_text(cell.value) for cell in cells]
                # In a lone column, an empty cell is a value.
                rows.append(trimmed(texts) or texts[:1])
                if not notices and any(cell.data_type == "f" for cell in cells):
                    notices.append(
                        f"{file}, sheet {sheet.title!r}, row {len(rows):,}: the first formula with no stored value, "
                        "which is read as text. To have it computed, open the workbook and save it."
                    )
    return sheets, notices


def _computed_cells(sheet: Any, computed: Any) -> Iterator[list[Any]]:
    """Yield each row, with the values that were stored for its formulas. A script's workbook has none."""
    # Some writers state the dimensions wrongly, which would cut the table short.
    sheet.reset_dimensions()
    computed.reset_dimensions()
    computed_rows = enumerate(computed.iter_rows())
    for number, cells in enumerate(sheet.iter_rows()):
        if any(cell.data_type == "f" for cell in cells):
            results = next(row for at, row in computed_rows if at == number)
            # A result that is an empty text has no value either, but it has a type.
            pairs = zip(cells, results, strict=True)
            cells = [cell if (result.value, result.data_type) == (None, "n") else result for cell, result in pairs]
        yield cells


def _cell_text(value: Any) -> str:
    from openpyxl.utils.escape import unescape

    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return "" if value is None else unescape(str(value))
