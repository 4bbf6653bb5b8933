"""What every command's result has."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

# The exit code of a command that did its work, and found the outcome not good enough.
REFUSED = 3


@dataclass(frozen=True, kw_only=True)
class Result:
    # Each warning that the command logged.
    warnings: list[str] = field(default_factory=list)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Those that this thread logs in the block. One that is repeated is shown once."""
    warnings: list[str] = []
    thread = threading.get_ident()

    # A filter, since a handler would stop Python from printing warnings where no logging is set up.
    def collect(record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING or record.thread != thread:
            return True
        is_new = record.getMessage() not in warnings
        if is_new:
            warnings.append(record.getMessage())
        return is_new

    logger = logging.getLogger("tars")
    logger.addFilter(collect)
    try:
        yield warnings
    finally:
        logger.removeFilter(collect)
