"""Format numbers, settings and addresses for messages."""

import re

METRIC_NAMES = {
    "accuracy": "accuracy",
    "micro_f1": "micro F1",
    "macro_f1": "macro F1",
    "mean_absolute_error": "mean absolute error",
    "mean_task_score": "mean task score",
}


def duration(seconds: float) -> str:
    """Format a length of time in a unit that suits it, such as "3.5 min"."""
    for unit, size in [("days", 86_400), ("h", 3600), ("min", 60)]:
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 file" or "2,000 files"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def flag(name: str) -> str:
    """Return the command-line flag of a setting."""
    return "--" + name.replace("_", "-")


def without_password(text: str) -> str:
    """Remove the user name and password from every URI in a text."""
    return re.sub(r"(?<=://)[^/@\s]*@", "", text)
