"""Excel workbooks. The table is on the first sheet that has its header, and every value is text, as in CSV."""

import datetime
import warnings
import zipfile
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from tars_model.tables.base import Table, TableRequest, WholeTable
from tars_model.tables.headers import MOST_ROWS_ABOVE, Header, column_at, no_header
from tars_model.tables.text_files import MOST_BYTES_AT_ONCE, TableFile


def open_excel(file: TableFile, request: TableRequest) -> Table:
    table, notices = _read_workbook(file, request)
    return WholeTable(
        request=request,
        stored_schema=table.schema,
        row_groups=(len(table),),
        notices=notices,
        is_spreadsheet=True,
        load=partial(_load, file, request),
    )


def _load(file: TableFile, request: TableRequest) -> pa.Table:
    return _read_workbook(file, request)[0]


def _read_workbook(file: TableFile, request: TableRequest) -> tuple[pa.Table, tuple[str, ...]]:
    import openpyxl  # it takes a while to import

    with file.open() as stored, warnings.catch_warnings(action="ignore", category=UserWarning):
        if sum(member.file_size for member in zipfile.ZipFile(stored).infolist()) > MOST_BYTES_AT_ONCE:
            raise file.too_large("unpacks to")
        starts = []
        found = []
        for sheet in openpyxl.load_workbook(stored, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some writers state them wrongly, which would cut the table short
            rows = ([_cell_text(value) for value in row] for row in sheet.values)
            first_rows = list(islice(rows, MOST_ROWS_ABOVE))
            starts += first_rows
            if header := Header.find(first_rows, request):
                found.append((sheet.title, header, chain(first_rows, rows)))
        if not found:
            raise no_header(file, starts, request)
        title, header, all_rows = found[0]
        below = islice(enumerate(all_rows, 1), len(header.rows_above) + 1, None)
        body = list(header.body(below, file))
    notices = header.check_title(file, request)
    if len(found) > 1:
        notices += (f"Of the sheets in {file}, only {title!r} is read. Save each other one as a file of its own.",)
    return pa.table([column_at(body, index) for index in range(len(header.names))], header.names), notices


def _cell_text(value: Any) -> str:
    from openpyxl.utils.escape import unescape

    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return "" if value is None else unescape(str(value))
