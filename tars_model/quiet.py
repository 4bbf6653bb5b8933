"""Keeps the chatter of transformers and torch off the terminal, unless the `tars` logger is at debug level."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hide Python's warnings, and the logs and progress bars of transformers, for the length of a block."""
    if logging.getLogger("tars").isEnabledFor(logging.DEBUG):
        yield
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from transformers.utils import logging as library

        verbosity = library.get_verbosity()
        bars = library.is_progress_bar_enabled()
        library.set_verbosity_error()
        library.disable_progress_bar()
        try:
            yield
        finally:
            library.set_verbosity(verbosity)
            if bars:
                library.enable_progress_bar()
