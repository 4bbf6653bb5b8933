"""Streams rows out of a Parquet file, in memory that does not depend on the size of its row groups."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.corpus.files import InputFile, reading
from tars_model.errors import InputError

BATCH_ROWS = 2048


def read_batches(
    file: InputFile, columns: Sequence[str], start: int = 0, stop: int | None = None
) -> Iterator[tuple[int, pa.Table]]:
    """Rows `start` to `stop` in pieces, each with the number of its first row."""
    stop = file.rows if stop is None else stop
    bounds = np.concatenate([[0], np.cumsum(file.row_groups)])
    partitions = {name: value for name, value in file.partitions.items() if name in columns}
    stored = [name for name in dict.fromkeys(columns) if name not in partitions]
    with reading(file.path), pq.ParquetFile(file.path, buffer_size=1 << 20, pre_buffer=False) as parquet:
        _check_unchanged(file)
        for group in np.flatnonzero((bounds[1:] > start) & (bounds[:-1] < stop)):
            row = int(bounds[group])
            for batch in parquet.iter_batches(BATCH_ROWS, [int(group)], stored, use_threads=False):
                first, row = max(row, start), row + batch.num_rows
                if first < min(row, stop):
                    table = pa.table(batch).slice(first - row + batch.num_rows, min(row, stop) - first)
                    for name, value in partitions.items():
                        table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
                    _check_unchanged(file)
                    yield first, table
                if row >= stop:
                    return
            if row != bounds[group + 1]:
                raise pa.ArrowInvalid("it holds fewer rows than its footer says")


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
    stat = file.path.stat()
    if (stat.st_size, stat.st_mtime_ns) != (file.size, file.modified_ns):
        raise InputError(f"{file.path} changed while it was being read. Run again when it is complete.")
