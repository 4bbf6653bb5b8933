"""Makes and runs Ray datasets whose rows are whole pieces of work."""

import pickle
import queue
import threading
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any

import pyarrow as pa
import ray.data

from pipeline.runners.ray_internals import watch_executors

MOST_SOURCE_BLOCKS = 200
STOPPING_SECONDS = 10
COLUMN = "work"


def pack(*values: Any) -> pa.Table:
    """Return a table with a pickled value in each row. It passes between one run's processes, and is never stored."""
    return pa.table({COLUMN: pa.array([pickle.dumps(value, 5) for value in values], pa.large_binary())})


def unpack(batch: pa.Table) -> list[Any]:
    """Return the values in a table that `pack` made."""
    return [pickle.loads(value.as_buffer()) for value in batch[COLUMN]]


def work_dataset(items: Sequence[Any], buffer_bytes: int) -> ray.data.Dataset:
    """Return a dataset of the items, in which each row that a later step yields goes to any free worker."""
    size = -(-len(items) // MOST_SOURCE_BLOCKS)
    dataset = ray.data.from_blocks([pack(*items[start : start + size]) for start in range(0, len(items), size)])
    context = dataset.context
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    context.target_max_block_size = 1
    # Left alone, readers run ahead of the workers until much of the object store is full.
    context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(object_store_memory=buffer_bytes)
    # Ray would take a long unit, or a long validation, for a hang.
    context.execution_no_progress_timeout_s = -1
    return dataset


def rows_of(dataset: ray.data.Dataset, while_idle: Callable[[], None]) -> Generator[Any]:
    """Run the dataset and yield its values. `while_idle` is called each idle second, and may raise to stop it."""
    arrivals: queue.SimpleQueue[pa.Table | BaseException | None] = queue.SimpleQueue()
    executors = watch_executors(dataset)

    def fetch() -> None:
        try:
            for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
                arrivals.put(batch)
            arrivals.put(None)
        except BaseException as error:
            arrivals.put(error)

    fetching = threading.Thread(target=fetch, daemon=True)
    fetching.start()
    try:
        while True:
            try:
                arrival = arrivals.get(timeout=1)
            except queue.Empty:
                while_idle()
                continue
            if arrival is None:
                return
            if isinstance(arrival, BaseException):
                raise arrival
            yield from unpack(arrival) if len(arrival) else []
    finally:
        deadline = time.monotonic() + STOPPING_SECONDS
        while fetching.is_alive() and time.monotonic() < deadline:
            for executor in executors:
                executor.shutdown(force=True)
            fetching.join(0.1)
