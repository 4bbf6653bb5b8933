"""Ray datasets whose rows are whole pieces of work."""

import pickle
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import ray.data

MOST_SOURCE_BLOCKS = 200
COLUMN = "work"


def pack(*values: Any) -> pa.Table:
    """A row per value. These pass between one run's own processes, and are never stored."""
    return pa.table({COLUMN: pa.array([pickle.dumps(value, 5) for value in values], pa.large_binary())})


def unpack(batch: pa.Table) -> list[Any]:
    return [pickle.loads(value.as_buffer()) for value in batch[COLUMN]]


def work_dataset(items: Sequence[Any], buffer_bytes: int) -> ray.data.Dataset:
    """Every row that a later step yields is a block of its own, so it goes to whichever worker is free."""
    size = -(-len(items) // MOST_SOURCE_BLOCKS)
    dataset = ray.data.from_blocks([pack(*items[start : start + size]) for start in range(0, len(items), size)])
    context = quieten(dataset).context
    context.target_max_block_size = 1
    # Left alone, readers run ahead of the workers until much of the object store is full.
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(object_store_memory=buffer_bytes)
    return dataset


def quieten(dataset: ray.data.Dataset) -> ray.data.Dataset:
    dataset.context.enable_progress_bars = False
    dataset.context.print_on_execution_start = False
    return dataset
