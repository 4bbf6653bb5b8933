"""Make many requests at once, in threads."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

# Most of the time that a store takes is latency.
THREADS = 16
QUICK_SECONDS = 0.002
SLOW_STARTERS = 20
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def in_parallel(work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    """Return `work` for each item, in order. Threads take over only if the first items turn out to be slow."""
    outcomes: list[Outcome] = []
    began = time.monotonic()
    while len(outcomes) < len(items) and time.monotonic() - began < QUICK_SECONDS * (len(outcomes) + SLOW_STARTERS):
        outcomes.append(work(items[len(outcomes)]))
    threads = ThreadPoolExecutor(THREADS)
    try:
        return [*outcomes, *threads.map(work, items[len(outcomes) :])]
    finally:
        threads.shutdown(cancel_futures=True)


def streamed(work: Callable[[Item], Outcome], items: Iterable[Item], threads: int) -> Iterator[Outcome]:
    """Yield `work` for each item in order, taking no more items than the threads are about to need."""
    if threads == 1:
        yield from map(work, items)
        return
    started: deque[Future[Outcome]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > threads:
                yield started.popleft().result()
        yield from (future.result() for future in started)
