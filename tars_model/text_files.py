"""Text files as editors and spreadsheets save them: encodings, CSV dialects and loosely typed headers."""

import codecs
import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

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


def detect_encoding(path: Path) -> str:
    try:
        with path.open("rb") as file:
            start = file.read(4096)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from error
    marked = [encoding for mark, encoding in _BYTE_ORDER_MARKS if start.startswith(mark)]
    if not marked and b"\0" in start:
        # Unmarked UTF-16 shows as a zero in every other byte; zeros elsewhere mean a binary file.
        marked = [name for at, name in [(1, "utf-16-le"), (0, "utf-16-be")] if start[at::2].count(0) > len(start) / 3]
        candidates = marked
    else:
        candidates = marked[:1] or ["utf-8", "cp1252"]
    for encoding in candidates:
        if _decodes(path, encoding):
            return encoding
        # Read as Windows-1252, every accented letter of such a file would silently change.
        if encoding.startswith("utf-8") and (line := _first_stray_byte(path)):
            raise InputError(f"{path}, line {line}: not UTF-8, unlike the rest of the file. Retype that line.")
    raise InputError(f"{path} is not a text file in a known encoding. Save it as UTF-8.")


def _first_stray_byte(path: Path) -> int | None:
    """Its line, in a file where most lines that go beyond ASCII are UTF-8."""
    first, stray, sound = None, 0, 0
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        for number, line in enumerate(file, 1):
            if re.search("[\udc80-\udcff]", line):
                first, stray = first or number, stray + 1
            elif not line.isascii():
                sound += 1
    return first if sound >= stray else None


def _decodes(path: Path, encoding: str) -> bool:
    try:
        with path.open(encoding=encoding) as file:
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
    path: Path
    encoding: str
    delimiter: str
    header: list[str]
    header_row: int

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row below the header that holds anything, with its line number."""
        csv.field_size_limit(2**31 - 1)
        with self.path.open(encoding=self.encoding, newline="") as file:
            unclosed = _EndOfFile(file)
            reader = csv.reader(unclosed, delimiter=self.delimiter, skipinitialspace=True)
            line = 0
            for number, row in enumerate(reader):
                line, first = reader.line_num, line + 1
                if unclosed.reached:
                    raise InputError(f"{self.path}, line {first}: a quote is opened and never closed. Close it.")
                cells = [cell.strip() for cell in row]
                if number <= self.header_row or all(map(is_filler, cells)) or cells == self.header:
                    continue
                if any(cells[len(self.header) :]):
                    raise InputError(
                        f"{self.path}, line {first}: more values than the header has columns. "
                        f"Put quotes around values that contain {self.delimiter!r}."
                    )
                yield first, (cells + [""] * len(self.header))[: len(self.header)]


class _EndOfFile:
    """Lines of a file. The csv module only reads past the last line before giving a row if a quote is open."""

    def __init__(self, lines: Iterator[str]) -> None:
        self.lines, self.reached = lines, False

    def __iter__(self) -> Iterator[str]:
        yield from self.lines
        self.reached = True


def find_csv_layout(path: Path, wanted: Collection[str]) -> CsvLayout | None:
    """Find the header: the first row that names a wanted column, under whichever delimiter shows it."""
    encoding = detect_encoding(path)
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


def first_text_line(path: Path) -> str:
    with path.open(encoding=detect_encoding(path)) as file:
        return next((line.strip()[:200] for line in file if line.strip()), "")
