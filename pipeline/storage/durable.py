"""Writes that survive a crash, and messages for those that fail."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.storage.retries import is_store_error, may_pass
from tars_model.errors import InputError, TarsError, first_line

log = logging.getLogger("tars")


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        if not path.is_dir():  # some file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def commit(finished: Path, final: Path) -> None:
    sync(finished)
    finished.replace(final)
    sync(final.parent)


@contextmanager
def writing_to(place: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Check the store and the credentials" if is_store_error(error) else "Free some space or allow writing"
        raise TarsError(
            f"Cannot write to {place}: {cause_of(error)}. Finished work is kept. "
            f"{remedy}, then run the same command to carry on."
        ) from error


@contextmanager
def tidying(place: object) -> Iterator[None]:
    """For clearing up after work whose outcome is settled, and must be reported as it is."""
    try:
        yield
    except OSError as error:
        log.warning("%s could not be cleared away: %s. It is safe to delete.", place, cause_of(error))


@contextmanager
def reaching(place: object) -> Iterator[None]:
    """For a first look at something that the user named."""
    try:
        yield
    except OSError as error:
        raise unreachable(place, error) from error


@contextmanager
def explaining_store_errors() -> Iterator[None]:
    """For a whole command, so that no step lets a store's error out bare."""
    try:
        yield
    except OSError as error:
        if not is_store_error(error):
            raise
        raise TarsError(
            f"The object store failed a request: {cause_of(error)}. Finished work is kept. "
            "Check the store and the credentials, then run the same command to carry on."
        ) from error


def unreachable(place: object, error: OSError) -> TarsError:
    if may_pass(error):
        return TarsError(f"The store of {place} does not answer: {cause_of(error)}. Run the same command when it does.")
    return InputError(f"{place} cannot be used: {cause_of(error)}. Check the path and your permissions.")


def cause_of(error: OSError) -> str:
    return os.strerror(error.errno) if error.errno and not is_store_error(error) else first_line(error).rstrip(".")
