"""Stream tables into one CSV, Excel or Parquet file. In the first two, no text can become a formula."""

import json
import math
from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tars_model import InputError
from tars_model.tables.formulas import FORMULA, to_cell, workbook_text
from tars_model.texts import holds_text

EXCEL_ROWS = 1_048_576
EXCEL_COLUMNS = 16_384
# In UTF-16 units.
EXCEL_CELL_LENGTH = 32_767
# Excel keeps 15 digits of a number.
EXCEL_LARGEST_INTEGER = 10**15
EXCEL_FIRST_YEAR = 1900
ROWS_AT_ONCE = 1024
_OTHER_FORMATS = "Export to .csv or .parquet instead."


def check_fits_excel(folder: object, rows: int, columns: int) -> None:
    """Refuse an output with more rows or columns than a sheet holds."""
    if rows >= EXCEL_ROWS:
        raise InputError(f"{folder} has {rows:,} documents, and a sheet holds {EXCEL_ROWS - 1:,}. {_OTHER_FORMATS}")
    if columns > EXCEL_COLUMNS:
        raise InputError(f"{folder} needs {columns:,} columns, and a sheet holds {EXCEL_COLUMNS:,}. {_OTHER_FORMATS}")


def write_parquet(file: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Write the tables as one Parquet file."""
    with pq.ParquetWriter(file, schema) as writer:
        for table in tables:
            writer.write_table(table)


def write_csv(file: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Write the tables as CSV that Excel opens, with an apostrophe before any text that looks like a formula."""

    def guarded(table: pa.Table) -> pa.Table:
        columns = [
            pc.replace_substring_regex(column, rf"^(\s*{FORMULA})", r"'\1") if holds_text(column.type) else column
            for column in _flattened(table).columns
        ]
        return pa.table(columns, [to_cell(name) for name in table.column_names])

    with file.open("wb") as sink:
        sink.write("\N{BYTE ORDER MARK}".encode())  # or Excel assumes a legacy encoding
        with pyarrow.csv.CSVWriter(sink, guarded(schema.empty_table()).schema) as writer:
            for table in tables:
                writer.write_table(guarded(table))


def write_workbook(file: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Write the tables as one sheet, without holding them all in memory."""
    import openpyxl  # it takes a while to import
    from openpyxl.cell import WriteOnlyCell

    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("tags")
    sheet.freeze_panes = "A2"

    def cell(value: Any, column: str, document: object) -> Any:
        if not isinstance(value := _for_excel(value), str):
            return value
        if len(value.encode("utf-16-le")) > 2 * EXCEL_CELL_LENGTH:
            raise InputError(
                f"The column {column!r} of the document {str(document)[:80]!r} is longer than the "
                f"{EXCEL_CELL_LENGTH:,} characters that a cell holds. {_OTHER_FORMATS}"
            )
        text = WriteOnlyCell(sheet, workbook_text(value))
        text.data_type = "s"
        return text

    names = schema.names
    try:
        sheet.append([cell(name, name, "header") for name in names])
        for table in map(_flattened, tables):
            for batch in table.to_batches(ROWS_AT_ONCE):
                for row in zip(*map(_excel_values, batch.columns), strict=True):
                    sheet.append([cell(value, name, row[0]) for name, value in zip(names, row, strict=True)])
    finally:
        workbook.save(file)  # after an error too, since only this removes openpyxl's temporary file


WRITERS = {"csv": write_csv, "xlsx": write_workbook, "parquet": write_parquet}


def _flattened(table: pa.Table) -> pa.Table:
    """Return the table with a plain value in each cell: ids joined, and anything else that is nested as JSON."""
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if column.type == pa.list_(pa.string()) and name in ("labels", "path"):
            column = pc.binary_join(column, " > " if name == "path" else "; ")
        elif holds_text(column.type) and column.type not in (pa.string(), pa.large_string()):
            is_hash = pa.types.is_fixed_size_binary(column.type)
            values = column.cast(pa.large_binary()).to_pylist()
            column = pa.array([_decoded(value, is_hash) for value in values], pa.large_string())
        elif pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
            column = pa.array(map(_as_json, column.to_pylist()), pa.string())
        columns.append(column)
    return pa.table(columns, table.column_names)


def _decoded(value: bytes | None, is_hash: bool) -> str | None:
    """Return bytes as text. Those that are no text, such as a hash, become hexadecimal."""
    if value is None:
        return None
    try:
        return value.hex() if is_hash else value.decode()
    except UnicodeError:
        return value.hex()


def _as_json(value: Any) -> str | None:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    return None if value is None else str(value)


def _excel_values(column: pa.Array) -> list[Any]:
    # By way of text, a float32 of 0.7 does not become 0.699999988.
    return (column.cast(pa.string()).cast(pa.float64()) if column.type == pa.float32() else column).to_pylist()


def _for_excel(value: Any) -> Any:
    """Return a value as it is, or as text if a cell would change it or cannot hold it."""
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, int):
        return value if abs(value) < EXCEL_LARGEST_INTEGER else str(value)
    if isinstance(value, date):
        has_zone = isinstance(value, datetime) and value.tzinfo
        return value.isoformat() if has_zone or value.year < EXCEL_FIRST_YEAR else value
    if isinstance(value, Decimal):
        return value if len(value.as_tuple().digits) <= 15 else str(value)
    return value
