"""The records in a block of CSV that Arrow would misread, because a person or a program has bent the standard."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Self

from tars_model.tables.base import BadFile
from tars_model.tables.text_files import MOST_BYTES_AT_ONCE

MOST_LINES_IN_A_RECORD = 1_000_000


def swallowed_row_pattern(delimiter: str) -> str:
    """How a line starts if it is likelier a row of its own than part of a cell: tabs are rare in text, commas not."""
    return r"[^\t\n]+\t" if delimiter == "\t" else rf'[^\s"{delimiter}]*\d\w*[{delimiter}]'


class _Lines:
    """A block's lines, and as many more as its last record needs. The current record's can be read again."""

    def __init__(self, block: bytes, more: Iterator[bytes]) -> None:
        self.waiting = deque(io.StringIO(block.decode(errors="surrogateescape"), newline=""))
        self.more = (line.decode(errors="surrogateescape") for line in more)
        self.taken: list[str] = []

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if len(self.taken) == MOST_LINES_IN_A_RECORD:
            raise StopIteration
        self.taken.append(self.waiting.popleft() if self.waiting else next(self.more))
        return self.taken[-1]

    def rewind(self) -> None:
        self.waiting.extendleft(reversed(self.taken))
        self.taken.clear()


class RecordReader:
    """Strict, because a lenient reader lets one stray quote swallow many rows."""

    def __init__(self, file: object, delimiter: str, width: int, line: int) -> None:
        self.file = file
        self.delimiter = delimiter
        self.width = width
        # The number of the next line.
        self.line = line
        # Those on which a quote opens that may be only a character.
        self.doubtful_lines: list[int] = []
        csv.field_size_limit(max(csv.field_size_limit(), MOST_BYTES_AT_ONCE))

    def read(self, block: bytes, more: Iterator[bytes]) -> Iterator[tuple[int, list[str]]]:
        """Each record with the number of its first line."""
        lines = _Lines(block, more)
        while lines.waiting:
            record = self._parse(lines)
            if record is None or (len(record) > self.width and '\\"' in "".join(lines.taken)):
                record = self._parse_irregular(lines)
            elif self._are_rows(lines.taken):
                self.doubtful_lines.append(self.line)
                if self.delimiter == "\t":
                    record = self._parse_again(lines, lines, quoting=csv.QUOTE_NONE) or record
            yield self.line, record
            self.line += len(lines.taken)
            lines.taken.clear()

    def _are_rows(self, lines: list[str]) -> bool:
        if len(lines) == 1 or any(line.count(self.delimiter) != self.width - 1 for line in lines):
            return False
        return all(re.match(swallowed_row_pattern(self.delimiter), line) for line in lines[1:])

    def _parse(self, lines: Iterable[str], strict: bool = True, **dialect: Any) -> list[str] | None:
        try:
            return next(csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict, **dialect))
        except csv.Error:
            return None

    def _parse_again(self, lines: _Lines, edited: Iterable[str], **dialect: Any) -> list[str] | None:
        lines.rewind()
        record = self._parse(edited, **dialect)
        return None if record is None or any(cell.strip() for cell in record[self.width :]) else record

    def _parse_irregular(self, lines: _Lines) -> list[str]:
        # Spark escapes a quote with a backslash.
        if '\\"' in "".join(lines.taken) and (record := self._parse_again(lines, lines, escapechar="\\")):
            return record
        # Columns that were lined up with blanks.
        padding = re.compile(rf'(?<=")[ \u00a0]+(?={re.escape(self.delimiter)}|\r?$)|\x1a$')
        if record := self._parse_again(lines, (padding.sub("", line) for line in lines)):
            return record
        # Quotes that are only text: TSV seldom has others, and a line that closes its own can swallow nothing.
        record = self._parse_again(lines, lines, quoting=csv.QUOTE_NONE)
        if record and self.delimiter == "\t":
            return record
        if lines.taken[0].count('"') % 2 == 0 and (record := record or self._parse(lines.taken, strict=False)):
            return record
        raise BadFile(
            f"{self.file}, line {self.line}: a quote is opened and not closed where a value ends, within "
            f"{MOST_BYTES_AT_ONCE // 10**6} MB. Close it, and double any quote inside the value."
        )
