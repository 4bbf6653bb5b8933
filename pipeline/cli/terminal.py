"""Writes to the terminal. Users' text is shown as text: no markup is read, and no control character passes."""

import logging
import re
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Return a text with its control characters and broken characters escaped."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def say(text: str = "") -> None:
    """Print a line of the result."""
    print(printable(text))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table whose first column is names, and whose others are figures."""
    grid = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        grid.add_column(Text(heading), justify="right" if index else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(grid)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        """Print a message, after its level if it is a warning or an error."""
        prefix = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        # Looked up each time, because a progress bar swaps the stream to keep lines above itself.
        print(prefix + printable(self.format(record)), file=sys.stderr, flush=True)


def show_log(verbose: bool) -> None:
    """Send the `tars` logger's messages to standard error."""
    logger = logging.getLogger("tars")
    logger.handlers = [_Handler()]
    logger.propagate = False
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
