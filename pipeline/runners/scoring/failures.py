"""Narrows a unit that raises, or that kills its worker, down to the documents that do."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, NamedTuple, NoReturn, TypeVar

from pipeline.runners.scoring.attempt_stores import AttemptStore
from tars_model.errors import TarsError, first_line

BRANCHES = 32
# A lost node says nothing about the document that it was on, so a document fails only after two tries of its own.
TRIES_TO_FAIL = 2
# Ray restarts a dead worker for ever. Deaths in the same step that no document explains end the run instead.
MOST_DEATHS = 5
Output = TypeVar("Output")


class AttemptCounter:
    """A count, for each step of some work, of the tries that never came back."""

    def __init__(self, store: AttemptStore, key: str, subject: str) -> None:
        self.store = store
        self.key = key
        self.subject = subject
        stored: tuple[dict[str, int], str | None] = store.get(key) or ({}, None)
        self.lost_tries, self.last_error = stored

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Count the block as a lost try unless it ends without an error, and raise after too many."""
        before = self.lost_tries.get(name, 0)
        if before >= MOST_DEATHS:
            deaths = f"{MOST_DEATHS} workers died {name} {self.subject}"
            if self.last_error:
                raise TarsError(
                    f"{deaths} ({self.last_error}). Finished work is kept: try the model with `tars predict`."
                )
            raise TarsError(
                f"{deaths}, probably for lack of memory. Finished work is kept: run again with fewer --workers."
            )
        self.lost_tries[name] = before + 1
        self._store()
        yield
        del self.lost_tries[name]

    def note(self, error: str) -> None:
        """Record an error, to be shown if the run is given up."""
        self.last_error = error
        self._store()

    def _store(self) -> None:
        self.store.put(self.key, (self.lost_tries, self.last_error))

    def end(self) -> None:
        """Forget the counts, once the work is done."""
        self.store.put(self.key, None)


class Failure(NamedTuple):
    """A row that the model could not score, and why."""

    row: int
    # One line, and the traceback if there is one.
    cause: str
    details: str = ""


@dataclass(frozen=True)
class FailureIsolator(Generic[Output]):
    """A search for the rows at fault, which splits a range whenever it fails.

    `score` takes a range of rows, `fail` takes one row's failure, and `check` raises if the worker cannot score
    anything.
    """

    attempts: AttemptCounter
    score: Callable[[int, int], list[Output]]
    fail: Callable[[Failure], Output]
    check: Callable[[], object]
    give_up: Callable[[str], NoReturn]

    def run(self, start: int, stop: int, is_whole: bool = True) -> list[Output]:
        """Return the outputs for a range of rows, with that of `fail` for each row at fault."""
        name = f"on {'all' if is_whole else 'rows'} {start}-{stop}"
        is_single = stop - start == 1 and not is_whole
        failure = Failure(start, "it ended its worker's process")
        if self.attempts.lost_tries.get(name):
            self._give_up_if_broken()
        while self.attempts.lost_tries.get(name, 0) < (TRIES_TO_FAIL if is_single else 1):
            try:
                with self.attempts.step(name):
                    return self.score(start, stop)
            except TarsError:
                raise
            except Exception as error:
                failure = Failure(start, _summary(error), traceback.format_exc())
            self._give_up_if_broken()
        if is_single:
            return [self.fail(failure)]
        size = -(-(stop - start) // BRANCHES)
        return [result for at in range(start, stop, size) for result in self.run(at, min(stop, at + size), False)]

    def _give_up_if_broken(self) -> None:
        """Give up if even a sound text fails, as it does after some CUDA faults."""
        try:
            with self.attempts.step("on a sound text, after failing on"):
                self.check()
        except TarsError:
            raise
        except Exception as error:
            self.attempts.note(_summary(error))
            self.give_up(_summary(error))


def _summary(error: Exception) -> str:
    return f"{type(error).__name__}: {first_line(error)[:300]}"
