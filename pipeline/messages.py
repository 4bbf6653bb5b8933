"""Numbers, settings and addresses as messages show them."""

import re


def duration(seconds: float) -> str:
    for unit, size in [("days", 86_400), ("h", 3600), ("min", 60)]:
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def without_password(text: str) -> str:
    return re.sub(r"(?<=://)[^/@\s]*@", "", text)
