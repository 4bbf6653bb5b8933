"""Streams rows out of an input file, in memory that does not depend on the size of its row groups."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.corpus.files import InputFile
from pipeline.corpus.problems import BadFile, reading
from pipeline.corpus.text_formats import BATCH_CHARACTERS, BATCH_ROWS
from pipeline.storage.retries import patiently


def read_batches(
    file: InputFile, columns: Sequence[str], start: int = 0, stop: int | None = None
) -> Iterator[tuple[int, pa.Table]]:
    """Rows `start` to `stop` in pieces, each with the number of its first row."""
    stop = file.rows if stop is None else stop
    partitions = {name: value for name, value in file.partitions.items() if name in columns}
    stored = [name for name in dict.fromkeys(columns) if name not in partitions] or file.stored_schema.names[:1]
    pieces = None

    def next_piece() -> tuple[int, pa.Table] | None:
        """After a store's error, the next try opens the file again at the row that was reached."""
        nonlocal pieces
        current, pieces = pieces or _pieces(file, stored, start), None
        piece, pieces = next(current, None), current
        return piece

    with reading(file.path, file.text_format.kind if file.text_format else "Parquet"):
        while start < stop:
            piece = patiently(next_piece)
            _check_unchanged(file)
            if piece is None:
                raise pa.ArrowInvalid("it holds fewer rows than it says")
            row, table = piece
            if row + len(table) > start:
                table = table.slice(start - row, stop - start)
                for name, value in partitions.items():
                    table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
                yield start, table
                start += len(table)


def _pieces(file: InputFile, columns: list[str], start: int) -> Iterator[tuple[int, pa.Table]]:
    """From the last place at or before `start` where reading can begin."""
    if file.text_format:
        row = 0
        for table in file.text_format.tables(columns):
            yield row, table
            row += len(table)
        return
    bounds = np.concatenate([[0], np.cumsum(file.row_groups)])
    with file.path.open() as stored:
        parquet = pq.ParquetFile(stored, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
        for group in map(int, np.flatnonzero((bounds[1:] > start) & (bounds[1:] > bounds[:-1]))):
            row, row_bytes = (
                int(bounds[group]),
                parquet.metadata.row_group(group).total_byte_size / file.row_groups[group],
            )
            rows = int(np.clip(BATCH_CHARACTERS / max(1, row_bytes), 1, BATCH_ROWS))
            for batch in parquet.iter_batches(rows, [group], columns, use_threads=False):
                yield row, pa.table({name: _column(batch, name) for name in columns})
                row += batch.num_rows
            if row != bounds[group + 1]:
                raise pa.ArrowInvalid("it holds fewer rows than it says")


def _column(batch: pa.RecordBatch, name: str) -> pa.Array:
    if name in batch.schema.names:
        return batch[name]
    outer, *inner = name.split(".")
    return pc.struct_field(batch[outer], inner)


def read_ranges(file: InputFile, columns: Sequence[str], ranges: Sequence[tuple[int, int]]) -> Iterator[pa.Table]:
    """A table per range, in one pass. The ranges ascend and do not overlap."""
    batches = read_batches(file, columns, ranges[0][0], ranges[-1][1])
    first, table = next(batches)
    for start, stop in ranges:
        pieces = []
        while True:
            if first + len(table) > start:
                pieces.append(table.slice(max(0, start - first), stop - max(start, first)))
            if first + len(table) >= stop:
                break
            first, table = next(batches)
        yield pa.concat_tables(pieces)


def _check_unchanged(file: InputFile) -> None:
    if (entry := file.path.entry()) is None:
        raise FileNotFoundError
    if (entry.size, entry.modified_ns) != (file.size, file.modified_ns):
        raise BadFile(f"{file.path} changed while it was being read. Run again when it is complete.")
