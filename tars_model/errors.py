"""These errors have messages that are complete enough to be shown without a traceback."""

from collections.abc import Iterable


class TarsError(Exception):
    """The work failed."""

    exit_code = 1


class InputError(TarsError, ValueError):
    """A file, model or setting cannot be used as given."""

    exit_code = 2


def listing(values: Iterable[object], most: int = 12) -> str:
    """Return values as a list for a message, quoted so that stray spaces show, and cut short after `most`."""
    shown = [repr(value) for value in values]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message, or the name of its type if it has none."""
    return next((line.strip() for line in str(error).splitlines() if line.strip()), type(error).__name__)
