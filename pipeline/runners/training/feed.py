"""Shuffles examples once into shards in storage, and streams them to the workers.

Every worker reads the same stream and takes its share of each batch. Text is cheap to read, and so the batches do not
depend on the number of workers, no worker runs out before another, and no row is dropped to even out shards.
"""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.storage.errors import reading_from
from pipeline.storage.path import StoragePath
from tars_model.training.examples import EXAMPLE_SCHEMA, Example

SHARD_ROWS = 8192
MOST_SHARDS = 200
BUFFER_ROWS = 65_536


class Read(NamedTuple):
    """One pass over a shard, with the seed that shuffles its rows."""

    shard: StoragePath
    seed: list[int]


def write_shards(tables: Iterable[pa.Table], rows: int, seed: int, location: StoragePath) -> list[StoragePath]:
    """Deal the rows at random into shards, in bounded memory, so that data sorted by label is mixed."""
    count = min(MOST_SHARDS, -(-rows // SHARD_ROWS))
    shards = [location / f"{number:03}.parquet" for number in range(count)]
    numbers = np.random.default_rng(seed).permutation(rows)
    start = 0
    # Written here first, so that an upload can be tried again.
    with tempfile.TemporaryDirectory() as scratch:
        drafts = [StoragePath.of(scratch) / shard.name for shard in shards]
        with ExitStack() as stack:
            writers = [stack.enter_context(pq.ParquetWriter(draft.path, EXAMPLE_SCHEMA)) for draft in drafts]
            for table in _in_sizes(tables, BUFFER_ROWS):
                own = numbers[start : start + len(table)]
                start = start + len(table)
                table = table.set_column(0, "row", [own])
                for number, writer in enumerate(writers):
                    writer.write_table(table.filter(own % count == number))
        location.make()
        for draft, shard in zip(drafts, shards, strict=True):
            with shard.whole() as partial:
                draft.copy_to(partial)
    return shards


def reading_order(shards: list[StoragePath], epochs: int, seed: int) -> list[Read]:
    """Return the reads of all epochs, each epoch in an order of its own."""
    orders = (np.random.default_rng([seed, epoch]).permutation(len(shards)) for epoch in range(epochs))
    return [Read(shards[number], [seed, epoch, number]) for epoch, order in enumerate(orders) for number in order]


def _read_shuffled(read: Read) -> pa.Table:
    with reading_from(read.shard):
        table = pq.ParquetFile(pa.BufferReader(read.shard.read())).read()
    return table.take(np.random.default_rng(read.seed).permutation(len(table)))


def batches(reads: Iterable[Read], size: int, skip: int = 0) -> Iterator[list[Example]]:
    """Return the examples in batches of `size`, leaving out the first `skip` batches."""
    tables = _in_sizes(map(_read_shuffled, reads), size)
    return map(Example.all_of, islice(tables, skip, None))


def _in_sizes(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    waiting = EXAMPLE_SCHEMA.empty_table()
    for table in tables:
        waiting = pa.concat_tables([waiting, table])
        while len(waiting) >= size:
            yield waiting.slice(0, size)
            waiting = waiting.slice(size)
    if len(waiting):
        yield waiting
