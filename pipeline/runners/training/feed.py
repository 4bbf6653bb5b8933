"""Examples on their way to the workers: shuffled once into shards in storage, then streamed through Ray Data.

Every worker reads the same stream and takes its share of each batch. Text is cheap to read, and so the batches do not
depend on the number of workers, no worker runs out before another, and no row is dropped to even out shards.
"""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray.data

from pipeline.runners.datasets import pack, unpack, work_dataset
from pipeline.storage.path import StoragePath
from tars_model.training.examples import EXAMPLE_SCHEMA, Example

SHARD_ROWS = 8192
MOST_SHARDS = 200
BUFFER_ROWS = 65_536
BUFFER_BYTES = 64 << 20


def write_shards(tables: Iterable[pa.Table], rows: int, seed: int, location: StoragePath) -> list[StoragePath]:
    """Deals the rows out at random, so that data sorted by label or by dataset is mixed, in bounded memory."""
    count = min(MOST_SHARDS, -(-rows // SHARD_ROWS))
    shards = [location / f"{number:03}.parquet" for number in range(count)]
    if all(shard.exists() for shard in shards):
        return shards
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


def stream(shards: list[StoragePath], epochs: int, seed: int) -> ray.data.Dataset:
    """All epochs as one dataset, each in an order of its own."""
    orders = (np.random.default_rng([seed, epoch]).permutation(len(shards)) for epoch in range(epochs))
    reads = [(shards[number], [seed, epoch, number]) for epoch, order in enumerate(orders) for number in order]
    dataset = work_dataset(reads, BUFFER_BYTES)
    return dataset.map_batches(
        _read_shuffled, batch_size=1, batch_format="pyarrow", compute=ray.data.TaskPoolStrategy(size=1), num_cpus=0
    )


def _read_shuffled(batch: pa.Table) -> pa.Table:
    [(shard, seed)] = unpack(batch)
    table = pq.ParquetFile(pa.BufferReader(shard.read())).read()
    return pack(table.take(np.random.default_rng(seed).permutation(len(table))))


def batches(shard: Any, size: int, skip: int = 0) -> Iterator[list[Example]]:
    """A worker's view of a stream, from its batch number `skip` on."""
    blocks = shard.iter_batches(batch_size=None, batch_format="pyarrow")
    tables = (table for block in blocks if len(block) for table in unpack(block))
    for number, table in enumerate(_in_sizes(tables, size)):
        if number >= skip:
            yield Example.all_of(table)


def _in_sizes(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    waiting = EXAMPLE_SCHEMA.empty_table()
    for table in tables:
        waiting = pa.concat_tables([waiting, table])
        while len(waiting) >= size:
            yield waiting.slice(0, size)
            waiting = waiting.slice(size)
    if len(waiting):
        yield waiting
