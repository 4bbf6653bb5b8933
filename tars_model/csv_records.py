"""The records of a CSV file whose writer may not have quoted as the standard says."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Self


class QuotingError(ValueError):
    def __init__(self, line: int) -> None:
        self.line = line


class _Lines:
    """Lines that can be read again from the start of the current record."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.rest, self.again, self.taken = iter(lines), deque[str](), list[str]()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        self.taken.append(line := self.again.popleft() if self.again else next(self.rest))
        return line

    def rewind(self) -> None:
        self.again.extendleft(reversed(self.taken))
        self.taken.clear()


def read_records(lines: Iterable[str], delimiter: str, width: int) -> Iterator[tuple[int, list[str]]]:
    """Each with the number of its first line. A lenient reader would let one stray quote swallow many rows."""
    csv.field_size_limit(2**31 - 1)
    source, line = _Lines(lines), 1
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        try:
            row: list[str] | None = next(reader)
        except StopIteration:
            return
        except csv.Error:
            row = None
        if row is None or (len(row) > width and '\\"' in "".join(source.taken)):
            row = _read_otherwise(source, delimiter, width)
        if row is None:
            raise QuotingError(line)
        yield line, row
        line += len(source.taken)
        source.taken.clear()


def _read_otherwise(source: _Lines, delimiter: str, width: int) -> list[str] | None:
    def attempt(lines: Iterable[str], **options: Any) -> list[str] | None:
        source.rewind()
        try:
            row = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True, **options))
        except csv.Error:
            return None
        return None if any(cell.strip() for cell in row[width:]) else row

    # Spark escapes a quote with a backslash.
    if '\\"' in "".join(source.taken) and (row := attempt(source, escapechar="\\")):
        return row
    # Columns that were lined up with blanks.
    padding = re.compile(rf'(?<=")[ \u00a0]+(?={re.escape(delimiter)}|\r?$)|\x1a$')
    if row := attempt(padding.sub("", line) for line in source):
        return row
    # Quotes that are only text: TSV seldom has others, and a line that closes its own can swallow nothing.
    if (row := attempt(source, quoting=csv.QUOTE_NONE)) and delimiter == "\t":
        return row
    if source.taken[0].count('"') % 2 == 0:
        return row or next(csv.reader(source.taken, delimiter=delimiter, skipinitialspace=True))
    return None
