"""Narrows a unit that raises, or that kills its worker, down to the documents that do."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import ray

from pipeline.runners.session import beside_driver
from tars_model.errors import TarsError, first_line

BRANCHES = 32
# A lost node says nothing about the document that it was on, so a document fails only after two tries of its own.
TRIES_TO_FAIL = 2
# Ray restarts a dead worker for ever. Deaths in the same step that no document explains end the run instead.
MOST_DEATHS = 5
WHOLE_UNIT = "on all of"
Output = TypeVar("Output")


@contextmanager
def attempt_store() -> Iterator[Any]:
    """An actor that keeps the counts, so that they outlive the workers which they are about."""

    # Defined here, it travels whole, and its process need not import this package.
    class AttemptStore:
        def __init__(self) -> None:
            self.values: dict[str, Any] = {}

        def begin(self, key: str, step: str, ended: list[str]) -> Any:
            for other in ended:
                self.values.pop(other, None)
            lost_tries, last_error = self.values.get(key, ({}, None))
            self.values[key] = (lost_tries | {step: lost_tries.get(step, 0) + 1}, last_error)
            return lost_tries, last_error

        def put(self, key: str, value: Any) -> None:
            self.values[key] = value

    store: Any = ray.remote(AttemptStore).options(**beside_driver()).remote()
    try:
        yield store
    finally:
        with suppress(ray.exceptions.RayError):
            ray.kill(store)


class AttemptCounter:
    """Counts the tries at each step of some work that never came back.

    A call to the store costs as much as a small unit, so one call reads the counts, counts the first step, and
    reports the work that this process has ended since its last.
    """

    ended: ClassVar[list[str]] = []

    def __init__(self, store: Any, key: str, subject: str, first_step: str) -> None:
        self.store = store
        self.key = key
        self.subject = subject
        stored: tuple[dict[str, int], str | None] = ray.get(store.begin.remote(key, first_step, self.ended))
        self.ended.clear()
        self.lost_tries, self.last_error = stored
        self.in_store = (self.lost_tries | {first_step: self.lost_tries.get(first_step, 0) + 1}, self.last_error)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """It counts as a lost try, unless the block ends without an error."""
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
        self.last_error = error
        self._store()

    def _store(self) -> None:
        if self.in_store != (state := (dict(self.lost_tries), self.last_error)):
            ray.get(self.store.put.remote(self.key, state))
            self.in_store = state

    def end(self) -> None:
        self.ended.append(self.key)


class Failure(NamedTuple):
    row: int
    # One line, and the traceback if there is one.
    cause: str
    details: str = ""


class FailureIsolator(Generic[Output]):
    """`score` takes a range of rows, `fail` one row, and `check` raises if the worker cannot score anything."""

    def __init__(
        self,
        attempts: AttemptCounter,
        score: Callable[[int, int], list[Output]],
        fail: Callable[[Failure], Output],
        check: Callable[[], object],
    ) -> None:
        self.attempts = attempts
        self.score = score
        self.fail = fail
        self.check = check

    def run(self, start: int, stop: int, is_whole: bool = True) -> list[Output]:
        name = WHOLE_UNIT if is_whole else f"on rows {start}-{stop}"
        is_single = stop - start == 1 and not is_whole
        failure = Failure(start, "it ended its worker's process")
        if self.attempts.lost_tries.get(name):
            self._exit_if_broken()
        while self.attempts.lost_tries.get(name, 0) < (TRIES_TO_FAIL if is_single else 1):
            try:
                with self.attempts.step(name):
                    return self.score(start, stop)
            except TarsError:
                raise
            except Exception as error:
                failure = Failure(start, _summary(error), traceback.format_exc())
            self._exit_if_broken()
        if is_single:
            return [self.fail(failure)]
        size = -(-(stop - start) // BRANCHES)
        return [result for at in range(start, stop, size) for result in self.run(at, min(stop, at + size), False)]

    def _exit_if_broken(self) -> None:
        """After some CUDA faults nothing works in the process. Ray then starts another, and gives it this unit."""
        try:
            with self.attempts.step("on a sound text, after failing on"):
                self.check()
        except TarsError:
            raise
        except Exception as error:
            self.attempts.note(_summary(error))
            os._exit(1)


def _summary(error: Exception) -> str:
    return f"{type(error).__name__}: {first_line(error)[:300]}"
