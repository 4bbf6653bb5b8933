"""Many requests at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

# Most of the time that a store takes is latency.
THREADS = 16
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def in_parallel(work: Callable[[Item], Outcome], items: Sequence[Item], is_local: bool = False) -> list[Outcome]:
    """`is_local` says that the work waits for nothing, so that threads would only get in each other's way."""
    if is_local or len(items) == 1:
        return list(map(work, items))
    threads = ThreadPoolExecutor(THREADS)
    try:
        return list(threads.map(work, items))
    finally:
        threads.shutdown(cancel_futures=True)


def streamed(work: Callable[[Item], Outcome], items: Iterable[Item], threads: int) -> Iterator[Outcome]:
    """In order, taking no more items than the threads are about to need."""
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
