"""Finds a label's fields under the names that people give them, and warns of fields that go unused."""

import difflib
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tars_model.errors import InputError
from tars_model.tables.base import column_key
from tars_model.tables.frames import is_missing

FIELDS = ("id", "name", "threshold", "task", "calibrated_for", "task_type", "catch_all")
# Texts that have no label at all. Any label may hold them for the whole catalog.
NONE_EXAMPLES = "none_examples"
# Only adapting reads these, so they are no part of a catalog's records or its fingerprint.
HINT_FIELDS = ("description", "examples", NONE_EXAMPLES)
# Only labelled rows are read through it, so it too is no part of the records or the fingerprint.
FORMER_IDS = "former_ids"
_UNSCORED_FIELDS = (*HINT_FIELDS, FORMER_IDS)
# Only --tree reads these.
TREE_FIELDS = ("parent", "path", "children")
ID_COLUMNS = ("id", "label", "label_id")
MOST_LABELS = 500_000
_WORDING_COLUMNS = ("description", "definition", "title", "text", "wording")
NOTE_COLUMNS = (*_WORDING_COLUMNS, "examples", FORMER_IDS, "parent", "path", "owner", "note", "notes", "comment")
log = logging.getLogger("tars")


def field_names(written: Iterable[str]) -> dict[str, str]:
    """Map each of FIELDS to the name under which it was written, such as `Label ID` for `id`."""
    names = {column_key(str(name)): name for name in written}
    found = {key: names[key] for key in FIELDS if key in names}
    if id_column := next((key for key in ID_COLUMNS if key in names), None):
        found["id"] = names[id_column]
    if id_column == "id" and "label" in names:
        found.setdefault("name", names["label"])
    return found


def known_fields(entry: Any) -> Any:
    """Return an entry's fields under their usual names, without the tree's and the user's own."""
    if not isinstance(entry, Mapping):
        return entry
    return {key: entry[name] for key, name in field_names(entry).items()} | fields_named(entry, _UNSCORED_FIELDS)


def fields_named(entry: Any, keys: Iterable[str]) -> dict[str, Any]:
    """Return those of an entry's fields that have one of these names, in any case or spacing."""
    names = {column_key(str(name)): name for name in entry} if isinstance(entry, Mapping) else {}
    return {key: entry[names[key]] for key in keys if key in names}


def check_label_count(count: int, source: object) -> None:
    """Refuse a catalog that has too many labels."""
    if count > MOST_LABELS:
        raise InputError(f"{source} has {count:,} labels, over the limit of {MOST_LABELS:,}. Split it up.")


def check_not_a_tree(mapping: Mapping[Any, Any], source: object) -> None:
    """Refuse a mapping in which a label has other labels under it.

    A list under a label holds its children, and so does a mapping whose keys no other label has.
    """
    uses = Counter(key for value in mapping.values() if isinstance(value, Mapping) for key in value)

    def is_child(key: Any) -> bool:
        is_field = column_key(str(key)) in (*ID_COLUMNS, *FIELDS, *NOTE_COLUMNS) or _field_meant_by(key)
        return uses[key] == 1 and not is_field

    for id_, value in mapping.items():
        if value and (isinstance(value, list) or (isinstance(value, Mapping) and all(map(is_child, value)))):
            raise InputError(
                f"{source} is a tree: {id_!r} has a list or a mapping of other labels under it. Add --tree, or put "
                "every label at the top level and give any with notes a name."
            )


def warn_of_unused_fields(entries: Sequence[Any], source: object, is_tree: bool) -> None:
    """Warn of fields that were probably meant for the model and do not reach it. Any others are the user's own."""
    written = list(dict.fromkeys(name for entry in entries if isinstance(entry, Mapping) for name in entry))
    known = field_names(written)
    unknown = [name for name in written if name not in known.values()]
    doubtful = [name for name in unknown if column_key(str(name)) not in (*_UNSCORED_FIELDS, *TREE_FIELDS)]
    if misspelt := [f"{name!r} (for {field!r}?)" for name in doubtful if (field := _field_meant_by(name))]:
        log.warning("%s has keys that are not used: %s. Correct their spelling.", source, ", ".join(misspelt))
    wordings = [name for name in unknown if column_key(str(name)) in _WORDING_COLUMNS]
    if wordings and "name" not in known and "id" in known and not is_tree:
        example = next(entry[known["id"]] for entry in entries if isinstance(entry, Mapping) and known["id"] in entry)
        log.warning(
            "%s has no names, so a plain run reads each id, such as %r, and not its %s. Call that column 'name'.",
            source,
            example,
            wordings[0],
        )
    if not is_tree:
        _warn_of_unused_tree(entries, source)


def _warn_of_unused_tree(entries: Sequence[Any], source: object) -> None:
    used = {key for entry in entries for key, value in fields_named(entry, TREE_FIELDS).items() if _is_filled(value)}
    if "children" in used:
        log.warning("%s is a tree, and only its top level is used. --tree would use all of it.", source)
    elif used:
        log.warning("This run does not use the catalog's %s. --tree would.", " or ".join(map(repr, sorted(used))))


def is_sequence(value: Any) -> bool:
    """Tell whether a value is a list, a tuple or an array."""
    return isinstance(value, list | tuple | np.ndarray)


def _is_filled(value: Any) -> bool:
    return len(value) > 0 if is_sequence(value) else not is_missing(value) and value != ""


def _field_meant_by(name: Any) -> str | None:
    """Return the field of which a name looks like a misspelling, if there is one."""
    key = column_key(str(name))
    anagrams = [field for field in FIELDS if sorted(field) == sorted(key)]
    return next(iter(anagrams or difflib.get_close_matches(key, (*FIELDS, *_UNSCORED_FIELDS), 1, cutoff=0.85)), None)
