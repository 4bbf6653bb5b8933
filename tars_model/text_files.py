"""Text files as editors and spreadsheets save them: encodings, CSV dialects and loosely typed headers."""

import codecs
import csv
import re
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any, Protocol

from tars_model.csv_records import QuotingError, read_records
from tars_model.errors import InputError

DELIMITERS = ",;\t|"
ROWS_ABOVE_HEADER = 20
_BYTE_ORDER_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def is_utf8(text: str) -> bool:
    """False for a file name or an argument in another encoding, and for half of an escaped emoji."""
    return not re.search(r"[\ud800-\udfff]", text)


class Openable(Protocol):
    @property
    def suffix(self) -> str: ...

    def open(self, mode: str = "r", **options: Any) -> AbstractContextManager[IO[Any]]: ...


TextFile = Path | Openable


def detect_encoding(path: Path) -> str:
    """The encoding in which all of the file decodes."""
    try:
        encoding = guess_encoding(path)
        with path.open("rb") as file:
            is_binary = b"\0" in file.read(4096) and not encoding.startswith(("utf-16", "utf-32"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from error
    if not is_binary:
        if _decodes(path, encoding):
            return encoding
        if encoding.startswith("utf-8") and (line := _first_stray_byte(path)):
            raise InputError(f"{path}, line {line}: not UTF-8, unlike the rest of the file. Retype that line.")
    raise InputError(f"{path} is not a text file in a known encoding. Save it as UTF-8.")


def guess_encoding(path: TextFile, legacy: bool = True) -> str:
    """The encoding of most of the file. `legacy` admits Windows-1252."""
    with path.open("rb") as file:
        start = file.read(4096)
    marked = [encoding for mark, encoding in _BYTE_ORDER_MARKS if start.startswith(mark)]
    # Unmarked UTF-16 shows as a zero in every other byte.
    marked += [name for at, name in [(1, "utf-16-le"), (0, "utf-16-be")] if start[at::2].count(0) > len(start) / 3]
    if marked:
        return marked[0]
    # Read as Windows-1252, every accented letter of a UTF-8 file with one stray byte would silently change.
    is_utf8 = not legacy or _decodes(path, "utf-8") or _first_stray_byte(path) is not None
    return "utf-8" if is_utf8 or not _decodes(path, "cp1252") else "cp1252"


def _first_stray_byte(path: TextFile) -> int | None:
    """Its line, in a file where most lines that go beyond ASCII are UTF-8."""
    first, stray, sound = None, 0, 0
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        for number, line in enumerate(file, 1):
            if not is_utf8(line):
                first, stray = first or number, stray + 1
            elif not line.isascii():
                sound += 1
    return first if sound >= stray else None


def _decodes(path: TextFile, encoding: str) -> bool:
    try:
        with path.open(encoding=encoding, errors="strict") as file:
            while file.read(1 << 20):
                pass
    except UnicodeError:
        return False
    return True


def read_text(path: Path) -> str:
    return path.read_text(encoding=detect_encoding(path))


def is_filler(text: str) -> bool:
    """Blank, an old end-of-file mark, or the fence of a pasted code block."""
    return re.fullmatch(r"\x1a*|```\w*", text) is not None


def header_key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip()).casefold()


@dataclass(frozen=True)
class CsvLayout:
    path: TextFile
    encoding: str
    delimiter: str
    header: list[str]
    header_row: int

    def names(self, wanted: Collection[str]) -> list[str]:
        """The header, with each loosely typed name spelt as it is wanted."""
        spellings = {header_key(name): name for name in wanted if name not in self.header}
        return [spellings.get(header_key(name), name) for name in self.header]

    def rows(self, keep_empty: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row below the header that holds anything, with its line number.

        `keep_empty` is for a lone column of documents, where `""` or the header's own word is one too.
        """
        for number, (line, row) in enumerate(self._records()):
            cells = [cell.strip() for cell in row]
            is_document = keep_empty and len(self.header) == len(row) == 1
            if number <= self.header_row or (not is_document and (cells == self.header or all(map(is_filler, cells)))):
                continue
            if any(cells[len(self.header) :]):
                raise InputError(
                    f"{self.path}, line {line}: more values than the header has columns. "
                    f"Put quotes around values that contain {self.delimiter!r}."
                )
            yield line, (cells + [""] * len(self.header))[: len(self.header)]

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        with self.path.open(encoding=self.encoding, newline="") as file:
            try:
                yield from read_records(file, self.delimiter, len(self.header))
            except QuotingError as error:
                raise InputError(
                    f"{self.path}, line {error.line}: a quote is opened and never closed where a value ends. "
                    "Close it, and double any quote inside the value."
                ) from None


def find_csv_layout(path: TextFile, wanted: Collection[str], encoding: str) -> CsvLayout | None:
    """Find the header: the first row that names a wanted column, under whichever delimiter shows it."""
    keys = {header_key(name) for name in wanted}
    with path.open(encoding=encoding, newline="") as file:
        lines = [line[:10_000] for line in islice(file, ROWS_ABOVE_HEADER)]
    found = []
    for delimiter in "\t" + DELIMITERS if path.suffix.lower() == ".tsv" else DELIMITERS:
        for number, row in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True)):
            cells = [cell.strip() for cell in row]
            if matches := len(keys & {header_key(cell) for cell in cells}):
                while not cells[-1]:
                    cells.pop()
                found.append(((-matches, number), CsvLayout(path, encoding, delimiter, cells, number)))
    return min(found, key=lambda candidate: candidate[0])[1] if found else None


def first_text_line(path: TextFile) -> str:
    with path.open(encoding=guess_encoding(path), errors="replace") as file:
        return next((line.strip()[:200] for line in file if line.strip()), "")
