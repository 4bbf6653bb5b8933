"""Turns labels that are nested in YAML, JSON or Python into a list in which each names its parent."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tars_model.catalog.fields import (
    FIELDS,
    FORMER_IDS,
    ID_COLUMNS,
    NOTE_COLUMNS,
    TREE_FIELDS,
    check_label_count,
    fields_named,
    is_sequence,
    known_fields,
)
from tars_model.catalog.parents import MOST_LEVELS, SEPARATOR, Rows, steps_of
from tars_model.errors import InputError, listing
from tars_model.tables.base import column_key
from tars_model.tables.frames import is_missing

_OWN_KEYS = (*ID_COLUMNS, *FIELDS, *NOTE_COLUMNS, *TREE_FIELDS)
_KEYS_WITH_LISTS = ("children", "examples", "path", "notes", FORMER_IDS)
log = logging.getLogger("tars")


class _Entry(NamedTuple):
    key: str
    fields: dict[str, Any]
    children: Any


def unnest(document: Any, source: object) -> Rows:
    """Return a row for each nested label, with its parent's id.

    A label with no id of its own takes its key, or its whole path if another label has the same key.
    """
    nodes = []
    for node in _walk(document, (), source):
        nodes.append(node)
        check_label_count(len(nodes), source)
    uses = Counter(path[-1] for path, _ in nodes)
    ids = {}
    rows = []
    for number, (path, fields) in enumerate(nodes, 1):
        if not fields_named(fields, ["id"]):
            is_unique = uses[path[-1]] == 1 or len(path) == 1
            fields = {"id": path[-1] if is_unique else SEPARATOR.join(path), **fields}
            fields |= {} if is_unique or "name" in known_fields(fields) else {"name": path[-1]}
        ids[path] = str(known_fields(fields)["id"])
        if len(path) == 1:
            rows.append((f"entry {number}", fields))
        else:
            rows.append((f"entry {SEPARATOR.join(path)!r}", fields | {"parent": ids[path[:-1]]}))
    return rows


def _walk(level: Any, above: tuple[str, ...], source: object) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    """Yield each label's path of keys and its fields, parents first."""
    for key, fields, children in _siblings(level, source):
        if len(above) >= MOST_LEVELS:
            raise InputError(f"{source} is over the limit of {MOST_LEVELS} levels for a tree. Flatten it.")
        yield (*above, key), fields
        yield from _walk(children, (*above, key), source)


def _siblings(level: Any, source: object) -> Iterator[_Entry]:
    """Yield the labels of one level, which may be a mapping, a list or a single label."""
    if is_missing(level):
        return
    if isinstance(level, Mapping) and not (
        fields_named(level, ["children"]) and known_fields(level).keys() & {"id", "name"}
    ):
        yield from (_keyed(str(key), value, source) for key, value in level.items())
        return
    for item in [level] if isinstance(level, str | Mapping) else level:
        if is_sequence(item):
            raise InputError(f"{source} has a list directly inside a list. Put a label's name before its children.")
        if not isinstance(item, Mapping):
            yield _Entry(str(item), {}, None)
        elif any(_is_field(key, value) for key, value in item.items()):
            yield _listed(item, source)
        else:
            yield from (_keyed(str(key), value, source) for key, value in item.items())


def _is_field(key: Any, value: Any) -> bool:
    """Tell a field from a label that is called `name` or `children`, which has nothing or other labels under it."""
    name = column_key(str(key))
    has_labels = isinstance(value, Mapping) or is_sequence(value)
    return name in _OWN_KEYS and not is_missing(value) and (not has_labels or name in _KEYS_WITH_LISTS)


def _listed(item: Mapping[Any, Any], source: object) -> _Entry:
    """Read a label that is an item of a list, and has its id among its fields."""
    own = known_fields(item) | fields_named(item, TREE_FIELDS)
    fields = {key: value for key, value in item.items() if column_key(str(key)) != "children"}
    if "id" not in own and steps_of(own.get("path")):
        own["id"] = fields["id"] = SEPARATOR.join(steps_of(own["path"]))
    if not own.keys() & {"id", "name"}:
        raise InputError(f"{source} has an entry with no id, only {listing(map(str, item))}. Give it one.")
    if "id" in own:
        fields = {"id": own["id"], **{key: value for key, value in fields.items() if column_key(str(key)) != "id"}}
    return _Entry(str(own.get("id", own.get("name"))), fields, own.get("children"))


def _keyed(key: str, value: Any, source: object) -> _Entry:
    """Read a label that is the key of a mapping. The value is its name, its children or its fields."""
    if is_sequence(value):
        return _Entry(key, {}, value)
    if not isinstance(value, Mapping):
        return _Entry(key, {} if is_missing(value) else {"name": value}, None)
    others = [str(name) for name in value if column_key(str(name)) not in _OWN_KEYS]
    if others and not any(_is_field(name, inner) for name, inner in value.items()):
        return _Entry(key, {}, [{name: inner} for name, inner in value.items()])
    if nested := [
        name
        for name, inner in value.items()
        if not _is_field(name, inner) and (isinstance(inner, Mapping) or is_sequence(inner))
    ]:
        raise InputError(
            f"{source}: {key!r} has fields of its own beside {listing(map(str, nested))}, which could be children or "
            "notes. Put children under 'children', and anything else under 'notes'."
        )
    if others and not fields_named(value, TREE_FIELDS):
        log.warning(
            "%s: %s are taken as notes. If they are labels, put them under 'children'.", source, listing(others)
        )
    fields = {name: inner for name, inner in value.items() if column_key(str(name)) != "children"}
    return _Entry(key, fields, fields_named(value, ["children"]).get("children"))
