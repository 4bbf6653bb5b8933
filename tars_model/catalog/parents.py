"""Finds each label's parent from a `parent` or a `path` column, and checks that the labels form a tree."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tars_model.catalog.fields import fields_named, is_sequence, known_fields
from tars_model.errors import InputError, listing
from tars_model.tables.frames import is_missing

MOST_LEVELS = 25
SEPARATOR = " > "

# Where each label stands, and its fields.
Rows = list[tuple[str, dict[str, Any]]]


def with_parents(written: Rows, source: object) -> Rows:
    """Return each label's known fields, with its parent's id. Where there are both, `parent` wins over `path`."""
    entries = [(where, entry if isinstance(entry, Mapping) else {"id": entry}) for where, entry in written]
    rows = [(where, known_fields(entry) | fields_named(entry, ("parent", "path"))) for where, entry in entries]
    if not rows or any(_text(fields.get("parent")) for _, fields in rows):
        return _by_parent(rows, source)
    if any(len(steps_of(fields.get("path"))) > 1 for _, fields in rows):
        return _by_path(rows, source)
    raise InputError(
        f"{source} is not a tree: no label has a parent. Add a column 'parent' with the parent's id, or a column "
        "'path' such as 'Arts > Music > Jazz', or leave out --tree."
    )


def _by_parent(rows: Rows, source: object) -> Rows:
    ids = {_text(fields.get("id", fields.get("name"))) for _, fields in rows}
    for where, fields in rows:
        parent = _text(fields.get("parent"))
        if not parent and len(steps_of(fields.get("path"))) > 1:
            raise InputError(f"{source}, {where}: the label has a path but no parent, as others do. Give it one.")
        # pandas makes floats of integers that have gaps, as the roots' parents are.
        fields["parent"] = parent.removesuffix(".0") if parent not in ids else parent
    return rows


def _by_path(rows: Rows, source: object) -> Rows:
    by_path: dict[tuple[str, ...], tuple[str, dict[str, Any]]] = {}
    for where, fields in rows:
        steps = steps_of(fields.get("path"))
        if not steps:
            raise InputError(f"{source}, {where}: the label has no path. Give it one; a root's is its own name.")
        if steps in by_path:
            raise _duplicate_path(source, steps, by_path[steps][0], where)
        by_path[steps] = where, fields
        fields.setdefault("id", SEPARATOR.join(steps))
        fields["name"] = _text(fields.get("name")) or steps[-1]
    for steps, (where, fields) in by_path.items():
        if ">" in steps[-1] and (*steps[:-1], steps[-1].split(">")[0].strip()) in by_path:
            raise InputError(f"{source}, {where}: {steps[-1]!r} looks like two steps. Put a blank on each side of '>'.")
        if len(steps) > 1 and steps[:-1] not in by_path:
            raise InputError(
                f"{source}, {where}: the parent {SEPARATOR.join(steps[:-1])!r} is unknown, since no row has that path. "
                "Add a row for it, or correct the spelling."
            )
        fields["parent"] = str(by_path[steps[:-1]][1]["id"]) if len(steps) > 1 else ""
    return rows


def _text(value: Any) -> str:
    return "" if is_missing(value) else str(value).strip()


def steps_of(path: Any) -> tuple[str, ...]:
    """Split a path such as `Arts > Music` into its names."""
    steps = path if is_sequence(path) else re.split(r"\s+>\s+", _text(path))
    return tuple(filter(None, map(_text, steps)))


def trace_paths(parents: Mapping[str, str | None], places: Sequence[str], source: object) -> list[list[int]]:
    """Return, for each label, the positions from its root down to itself. `parents` has every id, in order."""
    positions = {id_: position for position, id_ in enumerate(parents)}
    paths = []
    for id_ in parents:
        upward = [id_]
        while (parent := parents[upward[-1]]) is not None:
            where = f"{source}, {places[positions[upward[-1]]]}"
            if parent not in parents:
                raise InputError(
                    f"{where}: the parent {parent!r} of {upward[-1]!r} is unknown. Give the id of another label, or "
                    "nothing for a root."
                )
            if parent in upward:
                cycle = listing(upward[upward.index(parent) :])
                raise InputError(f"{where}: the parents of {cycle} form a cycle. Leave a root's parent empty.")
            if len(upward) == MOST_LEVELS:
                raise InputError(f"{where}: the tree is over the limit of {MOST_LEVELS} levels. Flatten it.")
            upward.append(parent)
        paths.append([positions[step] for step in reversed(upward)])
    return paths


def check_distinct_paths(paths: Sequence[tuple[str, ...]], places: Sequence[str], source: object) -> None:
    """Refuse two labels with the same names along their paths, since a model could not tell them apart."""
    seen: dict[tuple[str, ...], str] = {}
    for path, where in zip(paths, places, strict=True):
        if path in seen:
            raise _duplicate_path(source, path, seen[path], where)
        seen[path] = where


def _duplicate_path(source: object, steps: Sequence[str], first: str, second: str) -> InputError:
    return InputError(
        f"{source} has a duplicate path: {SEPARATOR.join(steps)!r} at {first} and {second}. Remove or rename one."
    )
