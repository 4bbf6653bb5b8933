"""Reads CSV and TSV. Arrow parses each block that follows the standard, and `csv_records` any other."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tars_model.tables.base import Table, TableRequest, WholeTable, string_array
from tars_model.tables.csv_records import RecordReader, csv_reader
from tars_model.tables.headers import MOST_ROWS_ABOVE, Header, no_header
from tars_model.tables.sheet_tables import SheetTable, as_batch
from tars_model.tables.text_files import TableFile, lines_of

DELIMITERS = ",;\t|"


def open_csv(file: TableFile, request: TableRequest) -> Table:
    """Check and count a CSV file. Its delimiter is the one under which a header shows best."""
    lines = lines_of(next(file.blocks(), b""))
    if not any(map(str.strip, lines)):
        return WholeTable.of(partial(pa.table, {}), request)
    candidates = []
    for delimiter in "\t" + DELIMITERS if file.suffix == ".tsv" else DELIMITERS:
        reader = csv_reader(lines, delimiter, strict=False)
        rows = [(row, reader.line_num) for row in islice(reader, MOST_ROWS_ABOVE)]
        if header := Header.find([row for row, _ in rows], request):
            candidates.append((header, delimiter, rows[len(header.leading_rows) - 1][1]))
    if not candidates:
        raise no_header(file, ([line] for line in lines), request)
    header, delimiter, leading_lines = max(candidates, key=lambda candidate: candidate[0].rank())
    notices = header.check(file)
    # Counting fills this in, so that reading need not check the blocks again.
    standard_blocks: set[int] = set()
    load = partial(_CsvBatches, file, header, delimiter, leading_lines, standard_blocks)
    counted = load()
    table = SheetTable.of(header.names, counted, load, request)
    notices += counted.records.notices.values()
    return replace(table, notices=tuple(notices))


class _CsvBatches:
    """An iterable that makes one pass over the rows under a header, a block at a time."""

    def __init__(self, file: TableFile, header: Header, delimiter: str, leading_lines: int, standard: set[int]) -> None:
        self.file = file
        self.header = header
        self.delimiter = delimiter
        self.leading_lines = leading_lines
        self.standard = standard
        self.width = len(header.names)
        self.records = RecordReader(file, delimiter, self.width, leading_lines + 1)

    def __iter__(self) -> Iterator[pa.Table]:
        stored = self.file.blocks()
        first = b"".join(next(stored).splitlines(keepends=True)[self.leading_lines :])
        blocks = filter(None, _cut_outside_quotes(chain([first], stored)))
        for number, block in enumerate(blocks):
            table = self._parse_with_arrow(block)
            if table and (number in self.standard or self._is_standard(block, table)):
                self.standard.add(number)
                self.records.line += block.count(b"\n")
                yield table
                continue
            rows = []
            for line, cells in self.header.body(self.records.read(block, blocks), self.file):
                rows.append((line, cells))
                if len(cells) < self.width:
                    self.records.warn(
                        "the first row with fewer values than columns. "
                        "Check that the file is whole, and that texts with line breaks are in quotes."
                    )
            yield as_batch(rows, self.width)

    def _parse_with_arrow(self, block: bytes) -> pa.Table | None:
        names = list(map(str, range(self.width)))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(column_names=names, block_size=len(block) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:  # a short or long row, or a stray byte
            return None
        return pa.table([pc.utf8_trim_whitespace(column) for column in table.columns], names)

    def _is_standard(self, block: bytes, table: pa.Table) -> bool:
        """Tell whether Arrow's rows are those that `RecordReader` and `Header.body` would give, with no warning."""
        has_filler_rows = pc.any(pc.is_in(table[0], string_array(list(self.header.suspect_starts)))).as_py()
        # A catalog's messages need each row's line, which Arrow does not tell.
        if has_filler_rows or self.header.request.is_for_catalog:
            return False
        # Quotes may enclose rows where a cell has a row's delimiters for each line break.
        for column in table.columns:
            for cell in column.filter(pc.match_substring_regex(column, r"\n")).to_pylist():
                if cell.count(self.delimiter) == cell.count("\n") * (self.width - 1) > cell.count(f"{self.delimiter} "):
                    return False
        value = rf'"(?:[^"]|"")*"| *(?:[^" {self.delimiter}\r\n][^{self.delimiter}\r\n]*)?'
        pattern = rf"\A(?:(?:{value})(?:[{self.delimiter}\r\n]|\z))*\z"
        return b'"' not in block or pc.match_substring_regex(pa.scalar(block), pattern).as_py()


def _cut_outside_quotes(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Move the lines of a quoted value that a block leaves open to the next block."""
    rest = b""
    for stored in blocks:
        block = rest + stored
        end = len(block)
        quotes = block.count(b'"')
        while quotes % 2:
            start = block.rfind(b"\n", 0, end - 1) + 1
            quotes -= block.count(b'"', start, end)
            end = start
        rest = block[end:] if end else b""
        yield block.removesuffix(rest)
    yield rest
