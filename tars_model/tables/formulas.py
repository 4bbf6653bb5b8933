"""CSV that a spreadsheet opens as it was meant: in UTF-8, and with no cell taken for a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

# A spreadsheet runs a cell that starts with one of these four. Text that already starts with apostrophes before one
# gets another too, so that taking one off always gives the original.
FORMULA = r"'*[=+\-@]"


def to_cell(text: str) -> str:
    return f"'{text}" if re.match(FORMULA, text) else text


def from_cell(cell: str) -> str:
    return cell[1:] if re.match(f"'{FORMULA}", cell) else cell


def encode_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Cells lose the blanks around them, as they do when they are read."""
    lines = io.StringIO()
    cells = (["" if value is None else to_cell(str(value).strip()) for value in row] for row in [header, *rows])
    # Where a spreadsheet splits at semicolons instead, quotes keep what follows one from becoming a cell.
    csv.writer(lines, quoting=csv.QUOTE_ALL).writerows(cells)
    # Without a byte-order mark, Excel assumes a legacy encoding.
    return lines.getvalue().encode("utf-8-sig", errors="replace")
