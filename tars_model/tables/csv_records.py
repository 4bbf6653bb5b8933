"""Parses CSV with Python's parser in strict mode, because a lenient one lets a stray quote swallow many rows."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tars_model.tables.base import BadFile
from tars_model.tables.headers import Row
from tars_model.tables.text_files import MOST_BYTES_AT_ONCE, TableFile, lines_of

MOST_LINES_IN_A_RECORD = 1_000_000


def csv_reader(lines: Iterable[str], delimiter: str, strict: bool = True, **dialect: Any) -> Any:
    """Return Python's reader, which skips the blanks after a delimiter and takes long values."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_BYTES_AT_ONCE))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict, **dialect)


class RecordReader:
    """A record reader keeps the lines of each record, so that it can parse an irregular one in another dialect."""

    def __init__(self, file: TableFile, delimiter: str, width: int, line: int) -> None:
        self.file = file
        self.delimiter = delimiter
        self.width = width
        # The number of the current record's first line.
        self.line = line
        # The lines that are still to be parsed, last first, and those of the current record.
        self.waiting: list[str] = []
        self.taken: list[str] = []
        self.next_blocks: Iterator[bytes] = iter(())
        # The first warning of each kind.
        self.notices: dict[str, str] = {}

    def read(self, block: bytes, next_blocks: Iterator[bytes]) -> Iterator[Row]:
        """Yield a block's records. If the last is left open, go on with the next block."""
        self.waiting = lines_of(block)[::-1]
        self.next_blocks = next_blocks
        while self.waiting:
            cells = self._parse(self._lines())
            if cells is None:
                cells = self._parse_irregular()
            elif len(cells) > self.width:
                cells = self._parse_as_spark() or cells
            elif len(self.taken) > 1 and self._encloses_rows():
                if self.delimiter == "\t":
                    cells = self._parse_again(self._lines(), quoting=csv.QUOTE_NONE)
                outcome = "They are read as rows" if self.delimiter == "\t" else "If they are, double that quote"
                self.warn(f"quotes enclose lines that look like rows. {outcome}.")
            yield self.line, cells
            self.line += len(self.taken)
            self.taken.clear()

    def warn(self, problem: str) -> None:
        """Note a problem with the current record, unless an earlier one had it."""
        self.notices.setdefault(problem, f"{self.file}, line {self.line:,}: {problem}")

    def _lines(self) -> Iterator[str]:
        while len(self.taken) < MOST_LINES_IN_A_RECORD:
            self.waiting = self.waiting or lines_of(next(self.next_blocks, b""))[::-1]
            if not self.waiting:
                return
            self.taken.append(self.waiting.pop())
            yield self.taken[-1]

    def _parse(self, lines: Iterable[str], **dialect: Any) -> list[str] | None:
        try:
            return next(csv_reader(lines, self.delimiter, **dialect))
        except csv.Error:
            return None

    def _encloses_rows(self) -> bool:
        """Tell whether each line of the record is as wide as a row. In prose, a space would follow each comma."""
        if self.width == 1 or any(line.count(self.delimiter) != self.width - 1 for line in self.taken):
            return False
        return all(line.count(f"{self.delimiter} ") < self.width - 1 for line in self.taken[1:])

    def _parse_again(self, lines: Iterable[str], **dialect: Any) -> list[str]:
        """Parse the current record in another dialect. Return no cells if that fails, or gives too many."""
        self.waiting += reversed(self.taken)
        self.taken.clear()
        cells = self._parse(lines, **dialect) or []
        return [] if "".join(cells[self.width :]).strip() else cells

    def _parse_as_spark(self) -> list[str]:
        has_escaped_quote = any('\\"' in line for line in self.taken)
        return self._parse_again(self._lines(), escapechar="\\") if has_escaped_quote else []

    def _parse_irregular(self) -> list[str]:
        # Blanks follow a closing quote where columns were lined up.
        padding = re.compile(rf'"[ \u00a0\x1a]+(?={re.escape(self.delimiter)}|\r?$)')
        cells = self._parse_as_spark()
        if not cells and padding.search(self.taken[-1]):
            cells = self._parse_again(padding.sub('"', line) for line in self._lines())
        # Quotes may be only text: TSV seldom has others, and a line that closes its own can swallow nothing.
        if not cells and (self.delimiter == "\t" or self.taken[0].count('"') % 2 == 0):
            cells = self._parse_again(self._lines(), quoting=csv.QUOTE_NONE)
        if not cells:
            raise BadFile(
                f"{self.file}, line {self.line}: a quote is opened and not closed where a value ends, within "
                f"{MOST_BYTES_AT_ONCE // 10**6} MB. Close it, and double any quote inside the value."
            )
        return cells
