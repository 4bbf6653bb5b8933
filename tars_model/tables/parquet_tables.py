"""Streams Parquet in memory that does not depend on the size of its row groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tars_model.tables.base import Table, TableRequest, rows_per_batch
from tars_model.tables.text_files import TableFile

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
PARQUET_MAGIC = b"PAR1"
# Repeated values are stored once, so only a batch that has been read shows how large the rows are.
FIRST_BATCH_ROWS = 64


@dataclass(frozen=True, kw_only=True)
class ParquetTable(Table):
    """A Parquet table can be read from the start of any of its row groups."""

    file: TableFile

    def read_stored(self, columns: Sequence[str], start: int) -> Iterator[tuple[int, pa.Table]]:
        """Yield batches from the row group that holds the row `start`."""
        ends = np.cumsum(self.row_groups)
        with self.file.open() as stored:
            parquet = _open(stored)
            for group in np.flatnonzero((ends > start) & (np.array(self.row_groups) > 0)).tolist():
                first = int(ends[group]) - self.row_groups[group]
                batch_rows = rows_per_batch(parquet.metadata.row_group(group).total_byte_size, self.row_groups[group])
                first_rows = min(batch_rows, FIRST_BATCH_ROWS)
                for batch in parquet.iter_batches(first_rows, [group], columns, use_threads=False):
                    yield first, pa.table(batch)
                    first += len(batch)
                    parquet.reader.set_batch_size(min(batch_rows, rows_per_batch(batch.nbytes, len(batch))))
                if first != ends[group]:
                    raise pa.ArrowInvalid("it holds fewer rows than it says")


def open_parquet(file: TableFile, request: TableRequest) -> Table:
    """Describe a Parquet file from its footer."""
    with file.open() as stored:
        parquet = _open(stored)
    groups = tuple(parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups))
    return ParquetTable(request=request, stored_schema=parquet.schema_arrow, row_groups=groups, file=file)


def _open(stored: pa.NativeFile) -> pq.ParquetFile:
    return pq.ParquetFile(
        stored,
        buffer_size=1 << 20,
        pre_buffer=False,
        page_checksum_verification=True,
        # Spark's timestamps are in microseconds. As nanoseconds, those after the year 2262 would wrap around.
        coerce_int96_timestamp_unit="us",
    )
