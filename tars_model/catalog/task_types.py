"""Reads a catalog's `task_type` and `catch_all`: how each task chooses, and which label takes what fits no other."""

import re
from collections.abc import Iterable
from typing import Literal, cast, get_args

from tars_model.errors import InputError, listing

TaskType = Literal["single", "multi", "scale"]
_CATCH_ALL_NAME = re.compile(
    r"(all )?others?|misc(ellaneous)?|other misc|(something|anything|everything) else|none( of (these|them|the above))?"
)
_TRUTH = dict.fromkeys(["true", "yes", "y", "1", "1.0", "x"], True)
_TRUTH |= dict.fromkeys(["false", "no", "n", "0", "0.0"], False)


def parse_task_type(text: str) -> TaskType | None:
    """Return the type that a cell names, or None for an empty one."""
    name = text.strip().casefold()
    if name and name not in get_args(TaskType):
        raise InputError(f"the task_type {text!r} is unknown. Give single, multi or scale, or leave it empty.")
    return cast(TaskType, name) or None


def parse_catch_all(text: str) -> bool | None:
    """Return whether a cell marks its label as the catch-all, or None for an empty one."""
    word = text.strip().casefold()
    if word and word not in _TRUTH:
        raise InputError(f"the catch_all {text!r} is not true or false. Give one of those, or leave it empty.")
    return _TRUTH.get(word)


def sounds_like_catch_all(name: str) -> bool:
    """Tell whether a label's name is one such as "other", "misc" or "none of these"."""
    return bool(_CATCH_ALL_NAME.fullmatch(" ".join(re.findall(r"\w+", name.casefold()))))


def shared_type(stated: Iterable[TaskType | None], owner: str) -> TaskType | None:
    """Return the one type that a task's labels state. It is enough for one of them to state it."""
    types = sorted({each for each in stated if each})
    if len(types) > 1:
        raise InputError(f"{owner} has the task_types {listing(types)}. Keep one, or put the labels in separate tasks.")
    return types[0] if types else None
