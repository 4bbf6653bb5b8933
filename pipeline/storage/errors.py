"""Turn failed reads and writes into messages with a remedy."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.storage.retries import is_store_error, is_transient
from tars_model.errors import InputError, TarsError, first_line

log = logging.getLogger("tars")


@contextmanager
def writing_to(location: object) -> Iterator[None]:
    """Explain an error in writing to a place."""
    try:
        yield
    except OSError as error:
        remedy = "Check the store and the credentials" if is_store_error(error) else "Free some space or allow writing"
        raise TarsError(
            f"Cannot write to {location}: {cause_of(error)}. Finished work is kept. "
            f"{remedy}, then run the same command to carry on."
        ) from error


@contextmanager
def cleaning_up(location: object) -> Iterator[None]:
    """Turn an error into a warning, for clearing up after work whose outcome is already settled."""
    try:
        yield
    except OSError as error:
        log.warning("%s could not be cleared away: %s. It is safe to delete.", location, cause_of(error))


@contextmanager
def reading_from(location: object) -> Iterator[None]:
    """Explain an error in reading something that the user named."""
    try:
        yield
    except OSError as error:
        raise unreachable(location, error) from error


@contextmanager
def explaining_store_errors() -> Iterator[None]:
    """Explain any error of an object store that a whole command lets out."""
    try:
        yield
    except OSError as error:
        if not is_store_error(error):
            raise
        raise TarsError(
            f"The object store failed a request: {cause_of(error)}. Finished work is kept. "
            "Check the store and the credentials, then run the same command to carry on."
        ) from error


def unreachable(location: object, error: OSError) -> TarsError:
    """Return the error for a place that cannot be read: worth a retry if the store is down, and else bad input."""
    if is_transient(error):
        return TarsError(
            f"The store of {location} does not answer: {cause_of(error)}. Run the same command when it does."
        )
    return InputError(f"{location} cannot be used: {cause_of(error)}. Check the path and your permissions.")


def cause_of(error: OSError) -> str:
    """Return an error's cause in a few words."""
    return os.strerror(error.errno) if error.errno and not is_store_error(error) else first_line(error).rstrip(".")
