"""Chooses a file's reader. A new format is a function from a file and a request to a `Table`, and a line here."""

import csv
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple
from xml.etree.ElementTree import ParseError

import pyarrow as pa

from tars_model.errors import first_line
from tars_model.tables.base import Table, TableRequest, WrongKindOfFile
from tars_model.tables.csv_tables import open_csv
from tars_model.tables.documents import JSON_SUFFIXES, YAML_SUFFIXES
from tars_model.tables.excel_tables import open_excel
from tars_model.tables.json_tables import open_json
from tars_model.tables.parquet_tables import PARQUET_MAGIC, PARQUET_SUFFIXES, open_parquet
from tars_model.tables.plain_text import open_lines, open_text
from tars_model.tables.text_files import TableFile, suffix_of

# What parsers raise for content that is damaged. Arrow raises OSError both for that and for a failing disk or store.
PARSER_ERRORS = (
    pa.ArrowException,
    OSError,
    EOFError,
    UnicodeError,
    csv.Error,
    zlib.error,
    zipfile.BadZipFile,
    ParseError,
)


class Format(NamedTuple):
    """A format is a name for messages, and the function that opens such a file."""

    name: str
    open: Callable[[TableFile, TableRequest], Table]
    is_text: bool = True


PARQUET = Format("Parquet", open_parquet, is_text=False)
TEXT = Format("text", open_text)
LINES = Format("text", open_lines)
FORMATS = {
    **dict.fromkeys(PARQUET_SUFFIXES, PARQUET),
    **dict.fromkeys((".csv", ".tsv"), Format("CSV", open_csv)),
    **dict.fromkeys((*JSON_SUFFIXES, ""), Format("JSON", open_json)),
    **dict.fromkeys(YAML_SUFFIXES, Format("YAML", open_json)),
    ".xlsx": Format("Excel", open_excel, is_text=False),
    ".txt": TEXT,
}
FORMAT_NAMES = "Parquet, CSV, JSON, Excel (.xlsx), YAML or text"


def format_of(file: TableFile) -> Format:
    """Return a file's format, which its suffix tells unless its first bytes are Parquet's."""
    if not file.name.lower().endswith(PARQUET_SUFFIXES):
        with file.open() as stored:
            if stored.read(4) == PARQUET_MAGIC:
                return PARQUET
    if file.suffix not in FORMATS:
        raise WrongKindOfFile(f"{file} is not a {FORMAT_NAMES} file. Save it as one of those.")
    return FORMATS[file.suffix]


def open_table(file: TableFile, request: TableRequest, format_: Format) -> Table:
    """Look through the file, to count its rows and to find any fault before work begins."""
    if format_.is_text:
        file = file.in_encoding(request.encoding)
    table = format_.open(file, request)
    return replace(table, notices=file.notices + table.notices)


def describe_damage(file: str, error: BaseException) -> str:
    """Turn one of `PARSER_ERRORS` into a message for the user."""
    if isinstance(error, UnicodeError):
        return f"{file} is not all in one encoding ({first_line(error)}). Give --encoding, or save it as UTF-8."
    kind = FORMATS.get(suffix_of(file), PARQUET).name if suffix_of(file) else "Parquet or JSON"
    return f"{file} is not a readable {kind} file ({first_line(error)}). Repair or remove it."
