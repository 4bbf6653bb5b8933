"""Writes files that a spreadsheet opens as they were meant, with no cell taken for a formula."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# A spreadsheet runs a cell that starts with one of these four. Text that already starts with apostrophes before one
# gets another too, so that taking one off always gives the original.
FORMULA = r"'*[=+\-@]"
WIDEST_COLUMN = 100
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_LOOKS_ESCAPED = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)")


def to_cell(text: str) -> str:
    """Put an apostrophe before a text that a spreadsheet would run as a formula."""
    return f"'{text}" if re.match(FORMULA, text) else text


def workbook_text(text: str) -> str:
    """Prepare a text for a workbook, which cannot hold control characters and reads `_x0041_` as `A`."""
    return _LOOKS_ESCAPED.sub("_x005F_", _NOT_IN_XML.sub(" ", text))


def from_cell(cell: str) -> str:
    """Take off the apostrophe that `to_cell` adds."""
    return cell[1:] if re.match(f"'{FORMULA}", cell) else cell


def encode_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return the bytes of a CSV file. Cells lose the blanks around them, as they do when they are read."""
    lines = io.StringIO()
    cells = (["" if value is None else to_cell(str(value).strip()) for value in row] for row in [header, *rows])
    # Where a spreadsheet splits at semicolons instead, quotes keep what follows one from becoming a cell.
    csv.writer(lines, quoting=csv.QUOTE_ALL).writerows(cells)
    # Without a byte-order mark, Excel assumes a legacy encoding.
    return lines.getvalue().encode("utf-8-sig", errors="replace")


def encode_workbook(
    header: Sequence[str], rows: Sequence[Sequence[str]], choices: Mapping[str, Sequence[str]]
) -> bytes:
    """Return the bytes of a workbook. A column in `choices` gets a drop-down list, and still takes other values."""
    import openpyxl  # it takes a while to import
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    workbook = openpyxl.Workbook()
    sheet = workbook.worksheets[0]
    _fill_with_text(sheet, [header, *rows])
    sheet.freeze_panes = "A2"
    for number, column in enumerate(zip(header, *rows, strict=True), 1):
        sheet.column_dimensions[get_column_letter(number)].width = min(WIDEST_COLUMN, 2 + max(map(len, column)))
    for name, values in choices.items():
        listed = workbook.create_sheet()
        listed.sheet_state = "hidden"
        _fill_with_text(listed, [[value] for value in values])
        letter = get_column_letter(header.index(name) + 1)
        source = f"{listed.title}!$A$1:$A${len(values)}"
        sheet.add_data_validation(DataValidation("list", source, sqref=f"{letter}2:{letter}{len(rows) + 1}"))
    content = io.BytesIO()
    workbook.save(content)
    return content.getvalue()


def _fill_with_text(sheet: Any, rows: Iterable[Sequence[str]]) -> None:
    for row_number, row in enumerate(rows, 1):
        for column_number, text in enumerate(row, 1):
            # A cell's type guards it. Only text that looks guarded needs the apostrophe that reading takes off.
            written = to_cell(text) if text.startswith("'") else text
            cell = sheet.cell(row_number, column_number, workbook_text(written))
            cell.data_type = "s"
            cell.number_format = "@"
