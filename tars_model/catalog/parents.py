"""Each label's parent, from a `parent` column, a `path` column or nesting, and the path that follows from those."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tars_model.catalog.fields import FIELDS, HINT_FIELDS, TREE_FIELDS, check_label_count, fields_named, known_fields
from tars_model.errors import InputError, listing
from tars_model.tables.frames import is_missing

MOST_LEVELS = 25
SEPARATOR = " > "
# In a nested document, any other key that holds a list, a mapping or nothing is a child.
_OWN_KEYS = (*FIELDS, *HINT_FIELDS, *TREE_FIELDS)

# Where each label stands, and its fields.
Rows = list[tuple[str, dict[str, Any]]]


def unnest(document: Any, source: object) -> Rows:
    """A label's id is the one that it is given, or its key. A key that is used twice gives way to its path."""
    nodes = []
    for node in _walk(document, (), source):
        nodes.append(node)
        check_label_count(len(nodes), source)
    uses = Counter(path[-1] for path, _ in nodes)
    ids = {}
    rows = []
    for number, (path, fields) in enumerate(nodes, 1):
        own = known_fields(fields)
        where = f"entry {SEPARATOR.join(path)!r}" if len(path) > 1 else f"entry {number}"
        if "id" not in own and not (len(path) == 1 and fields_named(fields, TREE_FIELDS).get("path")):
            is_unique = uses[path[-1]] == 1 or len(path) == 1
            own_name = {} if is_unique or "name" in own else {"name": path[-1]}
            fields = {"id": path[-1] if is_unique else SEPARATOR.join(path), **own_name, **fields}
        ids[path] = known_fields(fields).get("id")
        rows.append((where, fields | {"parent": ids[path[:-1]]} if len(path) > 1 else fields))
    return rows


def _walk(level: Any, above: tuple[str, ...], source: object) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    for key, fields, children in _siblings(level):
        if len(above) >= MOST_LEVELS:
            raise InputError(f"{source} is over the limit of {MOST_LEVELS} levels for a tree. Flatten it.")
        yield (*above, key), fields
        yield from _walk(children, (*above, key), source)


def _siblings(level: Any) -> Iterator[tuple[str, dict[str, Any], Any]]:
    """Each one's key, its own fields, and its children."""
    if isinstance(level, Mapping) and "children" in level:
        level = [level]
    if isinstance(level, Mapping):
        yield from ((str(key), *_fields_and_children(value)) for key, value in level.items())
        return
    for item in [level] if isinstance(level, str) else level or ():
        if not isinstance(item, Mapping):
            yield str(item), {}, None
            continue
        own = known_fields(item) | fields_named(item, TREE_FIELDS)
        if named := [own[key] for key in ("id", "name", "path") if key in own]:
            fields = {key: value for key, value in item.items() if str(key).casefold() != "children"}
            yield str(named[0]), fields, own.get("children")
        else:
            yield from ((str(key), *_fields_and_children(value)) for key, value in item.items())


def _fields_and_children(value: Any) -> tuple[dict[str, Any], Any]:
    if isinstance(value, list | tuple):
        return {}, value
    if not isinstance(value, Mapping):
        return {} if is_missing(value) else {"name": value}, None
    if not any(key in _OWN_KEYS for key in value):
        return {}, value
    others = {key: inner for key, inner in value.items() if key not in _OWN_KEYS}
    children = {key: inner for key, inner in others.items() if inner is None or isinstance(inner, list | Mapping)}
    fields = {key: inner for key, inner in value.items() if key not in (*children, "children")}
    return fields, value.get("children") or children


def with_parents(written: Rows, source: object) -> Rows:
    """The fields that scoring reads, with each parent's id. Where there are both, `parent` counts and not `path`."""
    entries = [(where, entry if isinstance(entry, Mapping) else {"id": entry}) for where, entry in written]
    rows = [(where, known_fields(entry) | fields_named(entry, ("parent", "path"))) for where, entry in entries]
    if any(_text(fields.get("parent")) for _, fields in rows):
        return _by_parent(rows)
    if any(len(_steps(fields.get("path"))) > 1 for _, fields in rows):
        return _by_path(rows, source)
    raise InputError(
        f"{source} is not a tree: no label has a parent. Add a column 'parent' with the parent's id, or a column "
        "'path' such as 'Arts > Music > Jazz', or leave out --tree."
    )


def _by_parent(rows: Rows) -> Rows:
    ids = {_text(fields.get("id", fields.get("name"))) for _, fields in rows}
    for _, fields in rows:
        parent = _text(fields.get("parent"))
        # pandas makes floats of integers that have gaps, as the roots' parents are.
        fields["parent"] = parent.removesuffix(".0") if parent not in ids else parent
    return rows


def _by_path(rows: Rows, source: object) -> Rows:
    by_path: dict[tuple[str, ...], tuple[str, dict[str, Any]]] = {}
    for where, fields in rows:
        steps = _steps(fields.get("path"))
        if not steps:
            raise InputError(f"{source}, {where}: the label has no path. Give it one; a root's is its own name.")
        if steps in by_path:
            raise _duplicate_path(source, steps, by_path[steps][0], where)
        by_path[steps] = where, fields
        fields.setdefault("id", SEPARATOR.join(steps))
        fields["name"] = _text(fields.get("name")) or steps[-1]
    for steps, (where, fields) in by_path.items():
        if len(steps) > 1 and steps[:-1] not in by_path:
            raise InputError(
                f"{source}, {where}: the parent {SEPARATOR.join(steps[:-1])!r} is unknown, since no row has that path. "
                "Add a row for it, or correct the spelling."
            )
        fields["parent"] = str(by_path[steps[:-1]][1]["id"]) if len(steps) > 1 else ""
    return rows


def _text(value: Any) -> str:
    return "" if is_missing(value) else str(value).strip()


def _steps(path: Any) -> tuple[str, ...]:
    steps = path if isinstance(path, list | tuple) else re.split(r"\s+>\s+", _text(path))
    return tuple(filter(None, map(_text, steps)))


def trace_paths(parents: Mapping[str, str | None], places: Sequence[str], source: object) -> list[list[int]]:
    """`parents` has every id, in order. For each, it gives the positions from its root down to itself."""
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
    """Of names. A model could not tell two such labels apart."""
    seen: dict[tuple[str, ...], str] = {}
    for path, where in zip(paths, places, strict=True):
        if path in seen:
            raise _duplicate_path(source, path, seen[path], where)
        seen[path] = where


def _duplicate_path(source: object, steps: Sequence[str], first: str, second: str) -> InputError:
    return InputError(
        f"{source} has a duplicate path: {SEPARATOR.join(steps)!r} at {first} and {second}. Remove or rename one."
    )
