"""Narrows a unit that raises, or that kills its worker, down to the documents that do."""

from __future__ import annotations

import json
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar

from ray.experimental import internal_kv

from tars_model.errors import TarsError, first_line

BRANCHES = 32
# A lost node says nothing about the document that it was on, so a document fails only if it is caught in the act twice.
STRIKES_TO_FAIL = 2
# Ray restarts a dead worker for ever. Deaths in the same step that no document explains end the run instead.
MOST_DEATHS = 5
_NAMESPACE = b"tars"
Result = TypeVar("Result")


class Trail:
    """Counts the tries at each step of some work that never came back. The cluster's head keeps the counts."""

    def __init__(self, key: str, subject: str) -> None:
        self.key, self.subject = key.encode(), subject
        stored = json.loads(internal_kv._internal_kv_get(self.key, namespace=_NAMESPACE) or "{}")
        self.strikes: dict[str, int] = stored.get("strikes", {})
        self.last_error: str | None = stored.get("last_error")

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """A strike, unless the block ends without an error."""
        before = self.strikes.get(name, 0)
        if before >= MOST_DEATHS:
            deaths = f"{MOST_DEATHS} workers died {name} {self.subject}"
            if self.last_error:
                raise TarsError(
                    f"{deaths} ({self.last_error}). Finished work is kept: try the model with `tars predict`."
                )
            raise TarsError(
                f"{deaths}, probably for lack of memory. Finished work is kept: run again with fewer --workers."
            )
        self.strikes[name] = before + 1
        self._store()
        yield
        del self.strikes[name]

    def note(self, error: str) -> None:
        self.last_error = error
        self._store()

    def _store(self) -> None:
        stored = json.dumps({"strikes": self.strikes, "last_error": self.last_error})
        internal_kv._internal_kv_put(self.key, stored.encode(), namespace=_NAMESPACE)

    def end(self) -> None:
        forget(self.key.decode())


def forget(prefix: str) -> None:
    internal_kv._internal_kv_del(prefix.encode(), del_by_prefix=True, namespace=_NAMESPACE)


class Failure(NamedTuple):
    row: int
    # One line, and the traceback if there is one.
    cause: str
    details: str = ""


class Narrower(Generic[Result]):
    """`score` takes a range of rows, `fail` one row, and `check` raises if the worker cannot score anything."""

    def __init__(
        self,
        trail: Trail,
        score: Callable[[int, int], list[Result]],
        fail: Callable[[Failure], Result],
        check: Callable[[], object],
    ) -> None:
        self.trail, self.score, self.fail, self.check = trail, score, fail, check

    def run(self, start: int, stop: int, is_whole: bool = True) -> list[Result]:
        name, is_single = f"on {'all' if is_whole else 'rows'} {start}-{stop}", stop - start == 1 and not is_whole
        failure = Failure(start, "it ended its worker's process")
        if self.trail.strikes.get(name):
            self._exit_if_broken()
        while self.trail.strikes.get(name, 0) < (STRIKES_TO_FAIL if is_single else 1):
            try:
                with self.trail.step(name):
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
            with self.trail.step("on a sound text, after failing on"):
                self.check()
        except TarsError:
            raise
        except Exception as error:
            self.trail.note(_summary(error))
            os._exit(1)


def _summary(error: Exception) -> str:
    return f"{type(error).__name__}: {first_line(error)[:300]}"
