"""CSV and TSV. Every value is text, so that `007` and `NA` stay what they are.

Arrow parses each block that follows the standard. It would misread any other, so those go to `csv_records`.
"""

import csv
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import zip_longest
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tars_model.tables.base import Table, TableRequest, WholeTable, numbered
from tars_model.tables.csv_records import RecordReader, swallowed_row_pattern
from tars_model.tables.headers import MOST_ROWS_ABOVE, Header, column_at, no_header
from tars_model.tables.text_files import TableFile, count_bytes

DELIMITERS = ",;\t|"
HEADER_BYTES = 1 << 16
_Rows = list[tuple[int, list[str]]]


@dataclass(frozen=True, kw_only=True)
class CsvTable(Table):
    file: TableFile
    delimiter: str
    header: Header
    # The header's and those above it.
    leading_lines: list[bytes]
    is_spreadsheet: bool = True
    # The numbers of the blocks that Arrow would misread. Counting finds them, so that reading need not check again.
    irregular_blocks: frozenset[int] = frozenset()

    def read_stored(self, columns: Sequence[str], start: int) -> Iterator[tuple[int, pa.Table]]:
        indices = {name: self.header.names.index(name) for name in columns}

        def as_table(block: pa.Table | _Rows) -> pa.Table:
            if isinstance(block, pa.Table):
                return pa.table({name: _null_if_empty(block.column(index)) for name, index in indices.items()})
            return pa.table({name: column_at(block, index) for name, index in indices.items()})

        def parse(number: int, block: bytes) -> pa.Table | None:
            return None if number in self.irregular_blocks else self._parse_with_arrow(block, check_utf8=False)

        return numbered(map(as_table, self._blocks(self._record_reader(), parse)))

    def records(self) -> Iterator[tuple[str, list[tuple[str, Any]]]]:
        for block in self._blocks(self._record_reader(), lambda *_: None):
            for line, cells in block:
                yield f"line {line}", list(zip_longest(self.header.names, cells, fillvalue=""))

    def counted(self) -> Table:
        """With its number of rows, and notices of those that look wrong."""
        reader = self._record_reader()
        rows = 0
        short_rows = 0
        first_short_line = 0
        irregular_blocks = set()
        with ThreadPoolExecutor(1) as helper:
            for number, block in enumerate(self._blocks(reader, lambda _, raw: self._parse_if_standard(raw, helper))):
                rows += len(block)
                if isinstance(block, list):
                    irregular_blocks.add(number)
                    short = [line for line, cells in block if len(cells) < reader.width]
                    short_rows += len(short)
                    first_short_line = first_short_line or min(short, default=0)
        notices = list(self.notices)
        if short_rows:
            notices.append(
                f"{self.file} has fewer values than columns in {short_rows:,} of its rows, the first on line "
                f"{first_short_line:,}. Check that the file is whole, and that texts with line breaks are in quotes."
            )
        if reader.doubtful_lines:
            outcome = "They are read as rows" if self.delimiter == "\t" else "If they are, double that quote"
            notices.append(
                f"{self.file}, line {reader.doubtful_lines[0]:,}: quotes enclose lines that look like rows. {outcome}."
            )
        return replace(self, row_groups=(rows,), notices=tuple(notices), irregular_blocks=frozenset(irregular_blocks))

    def _record_reader(self) -> RecordReader:
        return RecordReader(self.file, self.delimiter, len(self.header.names), len(self.leading_lines) + 1)

    def _blocks(
        self, reader: RecordReader, parse: Callable[[int, bytes], pa.Table | None]
    ) -> Iterator[pa.Table | _Rows]:
        with self.file.open_utf8() as stream:
            stream.read(sum(map(len, self.leading_lines)))
            more_lines = iter(partial(self.file.read_line, stream), b"")
            for number, start in enumerate(self.file.blocks(stream)):
                block = _with_quotes_closed(start, more_lines)
                table = parse(number, block)
                if table is None:
                    yield list(self.header.body(reader.read(block, more_lines), self.file))
                else:
                    reader.line += count_bytes(block, "\n")
                    yield table

    def _parse_if_standard(self, block: bytes, helper: ThreadPoolExecutor) -> pa.Table | None:
        """None unless Arrow gives just the rows that `RecordReader` and `Header.body` would."""
        has_standard_quotes = helper.submit(_has_standard_quotes, block, self.delimiter)
        table = self._parse_with_arrow(block, check_utf8=not block.isascii())
        if table is None:
            return None
        has_line_breaks = len(table) < count_bytes(block, "\n") + (not block.endswith(b"\n"))
        swallowed_row = r"\n" + swallowed_row_pattern(self.delimiter)
        if has_line_breaks and any(_any_match(column, swallowed_row) for column in table.columns):
            return None
        says_nothing = (
            pc.or_(pc.equal(column, ""), pc.equal(column, name))
            for column, name in zip(table.columns, self.header.names, strict=True)
        )
        has_filler_rows = pc.any(reduce(pc.and_, says_nothing)).as_py()
        return table if has_standard_quotes.result() and not has_filler_rows else None

    def _parse_with_arrow(self, block: bytes, check_utf8: bool) -> pa.Table | None:
        names = [str(index) for index in range(len(self.header.names))]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(column_names=names, block_size=len(block) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=check_utf8),
            )
        except pa.ArrowInvalid:  # a short or long row, or a stray byte
            return None
        return pa.table([pc.utf8_trim_whitespace(column) for column in table.columns], names)


def open_csv(file: TableFile, request: TableRequest) -> Table:
    """The delimiter is the one under which the header shows best."""
    with file.open_utf8() as stream:
        first_lines = stream.read(HEADER_BYTES).splitlines(keepends=True)[:MOST_ROWS_ABOVE]
    texts = [line.decode(errors="replace") for line in first_lines]
    if not "".join(texts).strip():
        return WholeTable.of(partial(pa.table, {}), request)
    candidates = []
    for delimiter in "\t" + DELIMITERS if file.suffix == ".tsv" else DELIMITERS:
        reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True)
        rows = [(row, reader.line_num) for row in reader]
        if header := Header.find([row for row, _ in rows], request):
            candidates.append((header, delimiter, rows[len(header.rows_above)][1]))
    if not candidates:
        raise no_header(file, [[text] for text in texts], request)
    header, delimiter, last_line = max(candidates, key=lambda found: (found[0].matches, -found[2]))
    return CsvTable(
        request=request,
        stored_schema=pa.schema([(name, pa.string()) for name in header.names]),
        row_groups=(),
        notices=header.check_title(file, request),
        file=file,
        delimiter=delimiter,
        header=header,
        leading_lines=first_lines[:last_line],
    ).counted()


def _with_quotes_closed(block: bytes, more_lines: Iterator[bytes]) -> bytes:
    """A block that ends inside a quoted value gets the rest of it, unless that is long or the quote a stray one."""
    quotes = count_bytes(block, '"')
    rest = b""
    while quotes % 2 and len(rest) < HEADER_BYTES and (line := next(more_lines, b"")):
        rest += line
        quotes += line.count(b'"')
    return block + rest


def _has_standard_quotes(block: bytes, delimiter: str) -> bool:
    value = rf'"(?:[^"]|"")*"| *(?:[^" {delimiter}\r\n][^{delimiter}\r\n]*)?'
    return b'"' not in block or _any_match(pa.array([block]), rf"\A(?:(?:{value})(?:[{delimiter}\r\n]|\z))*\z")


def _any_match(values: pa.Array | pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(values, pattern)).as_py())


def _null_if_empty(column: pa.ChunkedArray) -> pa.ChunkedArray:
    is_empty = pc.equal(column, "")
    return pc.if_else(is_empty, None, column) if pc.any(is_empty).as_py() else column
