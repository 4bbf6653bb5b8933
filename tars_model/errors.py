"""Errors whose message is complete enough to be shown without a traceback."""

from collections.abc import Iterable


class TarsError(Exception):
    """The work failed."""

    exit_code = 1


class InputError(TarsError, ValueError):
    """A file, model or setting cannot be used as given."""

    exit_code = 2


def listing(values: Iterable[object], most: int = 12) -> str:
    """Values for a message, quoted so that stray spaces show, and cut short when there are many."""
    shown = [repr(value) for value in values]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def first_line(error: BaseException) -> str:
    return next((line.strip() for line in str(error).splitlines() if line.strip()), type(error).__name__)
