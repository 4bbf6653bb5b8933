"""Recognise the single files that tars writes: exports, review files, groups sheets, calibrated catalogs and reports.

They are known by their content, so the files of every release count, also after a move or a person's corrections.
"""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.storage.path import StoragePath

GROUPS_SHEET = "groups sheet"
HEAD_BYTES = 2 << 20
# Every report has this content security policy in its head.
_REPORT_MARK = b"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-"
# tars writes a header into the first sheet, and Excel moves it to the shared strings when it saves.
_WORKBOOK_MEMBERS = {"xl/worksheets/sheet1.xml", "xl/sharedStrings.xml"}


def kind_of_file(file: StoragePath) -> str | None:
    """Return the kind of result that a file is, or None if tars did not write it. Only its start is read."""
    name = file.name.lower()
    with file.open() as stored, suppress(pa.ArrowInvalid, zipfile.BadZipFile, zlib.error, csv.Error):
        if name.endswith(".parquet"):
            return kind_of_table(pq.read_schema(stored).names)
        if name.endswith(".xlsx"):
            return kind_of_table(_first_cells(zipfile.ZipFile(stored)))
        head = stored.read(HEAD_BYTES)
        if not name.endswith(".csv"):
            return "report" if _REPORT_MARK in head else None
        header = next(csv.reader(io.StringIO(head.decode("utf-8-sig", errors="replace"), newline="")), [])
        return kind_of_table(re.split('[,;\t"]', ",".join(header)))  # a spreadsheet may save another delimiter
    return None


def kind_of_table(columns: Iterable[str]) -> str | None:
    """Return the kind of result that has these columns, or None for any other table."""
    names = set(map(str.casefold, columns))
    if {"in_doubt", "runner_up"} <= names:
        return "review file"
    if {"label", "score", "labels", "status"} <= names and any(name.startswith("score_") for name in names):
        return "export"
    if {"label", "phrases", "text_1"} <= names:
        return GROUPS_SHEET
    if {"threshold", "calibrated_for"} <= names:
        return "calibrated catalog"
    return None


def _first_cells(workbook: zipfile.ZipFile) -> list[str]:
    """Return the first strings of a workbook. openpyxl would parse all of a large one before it gave any."""
    heads = [workbook.open(name).read(HEAD_BYTES) for name in _WORKBOOK_MEMBERS.intersection(workbook.namelist())]
    return re.findall(">([^<>]+)</t>", b"".join(heads).decode(errors="replace"))
