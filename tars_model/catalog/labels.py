"""Defines a label and the catalog that holds labels, and checks both as they are made."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from tars_model.catalog.fields import (
    FIELDS,
    FORMER_IDS,
    HINT_FIELDS,
    NONE_EXAMPLES,
    check_label_count,
    is_sequence,
    known_fields,
    warn_of_unused_fields,
)
from tars_model.catalog.files import keyed_entries, numbered_entries, read_entries
from tars_model.catalog.nesting import unnest
from tars_model.catalog.parents import check_distinct_paths, trace_paths, with_parents
from tars_model.catalog.task_types import TaskType, parse_catch_all, parse_task_type, shared_type, sounds_like_catch_all
from tars_model.catalog.tree import Tree
from tars_model.errors import InputError, listing
from tars_model.fingerprints import fingerprint_json
from tars_model.tables.frames import Frame, is_frame, is_missing
from tars_model.tables.text_files import is_utf8

MOST_LABEL_CHARACTERS = 10_000
# Between the names on a path, as a model reads them.
PATH_JOINER = ": "


@dataclass(frozen=True)
class Label:
    """A label. Its `id` goes to the output as it is, and its `name` is the wording that the model reads."""

    id: str
    name: str = ""
    threshold: float | None = None
    task: str | None = None
    # What the threshold was fitted to; see `tars_model.decisions.calibration_context`.
    calibrated_for: str | None = None
    # A sentence about it, and some texts that have it. Only adapting reads them.
    description: str = field(default="", compare=False)
    examples: tuple[str, ...] = field(default=(), compare=False)
    # In a tree, the id of the label above it.
    parent: str | None = None
    # Ids under which labelled rows may still name it.
    former_ids: tuple[str, ...] = field(default=(), compare=False)
    # How its task chooses. One label of a task can say it for all.
    task_type: TaskType | None = None
    # Whether it takes the texts that no other label of its task fits. None leaves that to its name.
    catch_all: bool | None = None
    # Texts that have no label of the catalog, whichever label holds them.
    none_examples: tuple[str, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "task_type", parse_task_type(self.task_type or ""))
        if not self.id.strip():
            raise InputError("a label has no id. Give it one, or remove it.")
        if max(len(self.id), len(self.name)) > MOST_LABEL_CHARACTERS:
            raise InputError(f"{self.id[:40]!r} is over the limit of {MOST_LABEL_CHARACTERS:,} characters. Shorten it.")
        for text in (self.id, self.name, self.task or "", self.description, *self.examples, *self.none_examples):
            if not is_utf8(text):
                raise InputError(f"{text!r} has a broken character. Type it again, in UTF-8.")
        name = self.name.strip() or self.id.replace("_", " ").strip() or self.id
        object.__setattr__(self, "name", unicodedata.normalize("NFC", " ".join(name.split())))
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise InputError(f"the threshold of {self.id!r} is {self.threshold:g}. Give a number from 0 to 1.")

    @property
    def has_own_name(self) -> bool:
        """Tell whether its name is more than its id with blanks."""
        return self.name != Label(self.id).name

    @property
    def caption(self) -> str:
        """Return the label as people see it: its id, and its name too where the id looks like a code."""
        is_code = any(map(str.isdigit, self.id)) and self.name != self.id.replace("_", " ")
        return f"{self.id} ({self.name})" if is_code else self.id


class Catalog:
    """A catalog holds the labels to score, each id once."""

    def __init__(self, labels: Iterable[Label | str | Mapping[str, Any]], source: str = "The catalog") -> None:
        entries = numbered_entries(labels)
        self.labels = _checked(entries, source)
        # None unless some label has a parent.
        self.tree = _tree_of(self.labels, [where for where, _ in entries], source)
        self._stated_types = {task: self._stated_type(task, source) for task in self.tasks}
        # The position of each task's catch-all label, for the tasks that have one.
        self.catch_alls = {task: at for task in self.tasks if (at := self._catch_all(task, source)) is not None}

    def _stated_type(self, task: str | None, source: str) -> TaskType | None:
        owner = f"{source}'s task {task!r}" if task else source
        stated = shared_type((self.labels[position].task_type for position in self.tasks[task]), owner)
        if stated == "scale" and self.tree:
            raise InputError(f"{owner} is both a scale and a tree. Remove its task_type, or leave out --tree.")
        return stated

    def _catch_all(self, task: str | None, source: str) -> int | None:
        members = self.tasks[task]
        marked = [position for position in members if self.labels[position].catch_all]
        can_have_one = len(members) > 1 and not self.tree and self._stated_types[task] != "scale"
        if len(marked) > 1 or (marked and not can_have_one):
            self.check_tasks(source)  # a misspelt task would have left it alone in one of its own
            raise InputError(
                f"{source} marks {listing(self.ids[at] for at in marked)} as catch_all. A task can have one, beside "
                "other labels, and a scale or a tree has none. Clear the others' catch_all."
            )
        unstated = (position for position in members if self.labels[position].catch_all is None)
        named = (position for position in unstated if sounds_like_catch_all(self.labels[position].name))
        found = marked or sorted(named, key=self.ids.__getitem__)
        return found[0] if found and can_have_one else None

    def task_types(self, multi_label: bool = False) -> dict[str | None, TaskType]:
        """Map each task to its type. `multi_label` decides for the tasks that state none."""
        return {task: stated or ("multi" if multi_label else "single") for task, stated in self._stated_types.items()}

    @cached_property
    def scales(self) -> dict[str | None, list[int]]:
        """Map each task that is a scale to the positions of its grades, from the lowest up."""
        return {task: members for task, members in self.tasks.items() if self._stated_types[task] == "scale"}

    @classmethod
    def from_records(cls, records: Iterable[Mapping[str, Any]]) -> Catalog:
        """Rebuild a catalog from what `records` returned, parents included."""
        return cls(_label(record, record.get("parent")) for record in records)

    @classmethod
    def load(cls, source: CatalogSource, encoding: str | None = None, tree: bool = False) -> Catalog:
        """Load a file, a table, a comma-separated string, a list of ids or labels, or a mapping of id to name.

        With `tree`, each label's parent is read too: from `parent`, from `path`, or from nesting.
        """
        given: Any = source
        name = "The catalog"
        if isinstance(source, Catalog) and (source.tree or not tree):
            return source
        if isinstance(source, str | os.PathLike) or is_frame(source):
            written, name = read_entries(source, encoding, tree)
            check_label_count(len(written), name)
            entries = [(where, known_fields(entry)) for where, entry in written]
        elif tree:
            items = given if isinstance(given, Mapping) else [vars(x) if isinstance(x, Label) else x for x in given]
            written = entries = unnest(items, name)
        else:
            written = entries = numbered_entries(keyed_entries(given, name) if isinstance(given, Mapping) else given)
        catalog = cls(_tree_labels(written, name) if tree else _checked(entries, name), name)
        warn_of_unused_fields([entry for _, entry in written], name, tree)
        return catalog

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Label]:
        return iter(self.labels)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Catalog) and self.labels == other.labels

    def __repr__(self) -> str:
        return f"Catalog({listing(self.ids, 5)})"

    @cached_property
    def ids(self) -> list[str]:
        """List the ids, in the catalog's order."""
        return [label.id for label in self.labels]

    @cached_property
    def positions(self) -> dict[str, int]:
        """Map each id to its position in `ids`."""
        return {id_: position for position, id_ in enumerate(self.ids)}

    @cached_property
    def renamed(self) -> dict[str, str]:
        """Map each former id to the id that its label has now."""
        present = {id_: id_ for id_ in self.ids}
        for label in self.labels:
            for former in label.former_ids:
                if (other := present.setdefault(former, label.id)) != label.id:
                    raise InputError(
                        f"In the catalog, {former!r} stands for both {other!r} and {label.id!r}, so rows with that "
                        f"label cannot be read. Remove it from the former_ids of {label.id!r}."
                    )
        return {former: id_ for former, id_ in present.items() if former != id_}

    @cached_property
    def tasks(self) -> dict[str | None, list[int]]:
        """Map each task to its labels' positions, in the order of the tasks' names. None stands for no task."""
        members: dict[str | None, list[int]] = {}
        for position, label in enumerate(self.labels):
            members.setdefault(label.task, []).append(position)
        return dict(sorted(members.items(), key=lambda task: task[0] or ""))

    @cached_property
    def task_numbers(self) -> np.ndarray:
        """Give each label the position of its task in `tasks`."""
        numbers = np.zeros(len(self), np.int64)
        for number, members in enumerate(self.tasks.values()):
            numbers[members] = number
        return numbers

    @cached_property
    def roots(self) -> list[str]:
        """List the ids that have no parent, which is all of them unless the catalog is a tree."""
        return [label.id for label in self.labels if not label.parent]

    @cached_property
    def choices(self) -> list[np.ndarray]:
        """List the groups of positions from which a text gets one label each: the tasks, or a tree's leaves."""
        return [self.tree.leaves] if self.tree else [np.array(members) for members in self.tasks.values()]

    def with_ancestors(self, positions: Iterable[int]) -> list[int]:
        """Return the positions, followed in a tree by those of their ancestors."""
        return self.tree.with_ancestors(positions) if self.tree else list(positions)

    def tips(self, positions: Iterable[int]) -> list[int]:
        """Return the positions, without any that is an ancestor of another of them."""
        return self.tree.tips(positions) if self.tree else list(positions)

    @cached_property
    def flattened(self) -> Catalog:
        """Return the same labels with no tree, each with its ancestors' names before its own, as a model reads it."""
        if not self.tree:
            return self
        names = [PATH_JOINER.join(self.labels[step].name for step in path) for path in self.tree.paths]
        return Catalog(replace(label, name=name, parent=None) for label, name in zip(self.labels, names, strict=True))

    def check_tasks(self, source: object = "The catalog") -> Catalog:
        """Refuse a task that is missing or spelt in two ways, since either slip would silently make another task."""
        if None in self.tasks and len(self.tasks) > 1:
            ids = listing((self.ids[position] for position in self.tasks[None]), 5)
            raise InputError(f"{source} gives some labels a task, but not {ids}. Give every label one, or none.")
        spellings: dict[str, str] = {}
        for task in filter(None, self.tasks):
            loosely = " ".join(unicodedata.normalize("NFKC", task).casefold().rstrip(".").split())
            if (other := spellings.setdefault(loosely, task)) != task:
                raise InputError(f"{source} has the tasks {other!r} and {task!r}. Spell them alike, or rename one.")
        return self

    def without(self, ids: Iterable[str]) -> Catalog:
        """Return the catalog without these ids, and in a tree without their descendants."""
        unwanted = [self.positions[id_.strip()] for id_ in ids if id_.strip() in self.positions]
        if not unwanted:
            return self
        dropped = set(self.tree.descendants[unwanted].indices.tolist() if self.tree else unwanted)
        kept = [replace(x, none_examples=()) for position, x in enumerate(self.labels) if position not in dropped]
        if kept:
            kept[0] = replace(kept[0], none_examples=tuple(self.none_examples))
        # A label that goes may be the one that stated its task's type.
        return Catalog(replace(label, task_type=self._stated_types[label.task]) for label in kept)

    def uncalibrated(self) -> Catalog:
        """Return the catalog without the thresholds that were fitted to some model's scores."""
        return Catalog(replace(x, threshold=None, calibrated_for=None) if x.calibrated_for else x for x in self.labels)

    def wordings(self, template: str) -> list[str]:
        """Return what the model reads for each label. Only `{}` is replaced, and any other braces are text."""
        return [check_template(template).replace("{}", label.name) for label in self.flattened]

    def records(self) -> list[dict[str, Any]]:
        """Return a dict for each label, with the fields that it has and that scoring reads."""
        keys = (*FIELDS, "parent")
        return [{key: value for key in keys if (value := getattr(label, key)) is not None} for label in self.labels]

    @property
    def none_examples(self) -> list[str]:
        """List the texts that are given as examples of no label."""
        return [text for label in self.labels for text in label.none_examples]

    @property
    def hints(self) -> list[str]:
        """Name the fields that some label has and that only adapting reads."""
        return [key for key in HINT_FIELDS if any(getattr(label, key) for label in self.labels)]

    @cached_property
    def fingerprint(self) -> str:
        """Return a hash of the records. It ignores the labels' order, which matters only among a scale's grades."""
        grades = [[self.ids[position] for position in members] for members in self.scales.values()]
        return fingerprint_json([*sorted(self.records(), key=lambda record: record["id"]), *grades])


CatalogSource: TypeAlias = (
    Catalog | str | os.PathLike[str] | Frame | Mapping[str, Any] | Iterable[Label | str | Mapping[str, Any]]
)


def check_template(template: str) -> str:
    """Return a template, or refuse it if it has no place for the label."""
    if "{}" not in template:
        raise InputError(
            f"The template {template!r} has no {{}}. Put {{}} where the label goes, as in 'This text is about {{}}.'"
        )
    return template


def _checked(entries: list[tuple[str, Any]], source: str) -> tuple[Label, ...]:
    """Make a label of each entry, and refuse duplicate ids or an empty catalog."""
    check_label_count(len(entries), source)
    labels = []
    seen = dict[str, str]()
    for where, entry in entries:
        try:
            label = _label(entry)
        except InputError as error:
            raise InputError(f"{source}, {where}: {error}") from None
        if label.id in seen:
            raise InputError(
                f"{source} has a duplicate id: {label.id!r} at {seen[label.id]} and {where}. Remove or rename one."
            )
        seen[label.id] = where
        labels.append(label)
    if not labels:
        raise InputError(f"{source} is empty: it has no labels. Add at least one.")
    return tuple(labels)


def _tree_of(labels: Sequence[Label], places: Sequence[str], source: str) -> Tree | None:
    if not any(label.parent for label in labels):
        return None
    if len({label.task for label in labels}) > 1:
        raise InputError(f"{source} has both parents and tasks. Make each task a run of its own, or leave out --tree.")
    return Tree(trace_paths({label.id: label.parent for label in labels}, places, source))


def _tree_labels(written: list[tuple[str, Any]], source: str) -> list[Label]:
    rows = with_parents(written, source)
    places = [where for where, _ in rows]
    plain = _checked(rows, source)
    labels = [replace(label, parent=fields["parent"] or None) for label, (_, fields) in zip(plain, rows, strict=True)]
    if tree := _tree_of(labels, places, source):
        check_distinct_paths([tuple(labels[step].name for step in path) for path in tree.paths], places, source)
    return labels


def _label(entry: Any, parent: str | None = None) -> Label:
    if isinstance(entry, Label):
        return entry
    fields = entry if isinstance(entry, Mapping) else {"id": entry}
    for key in FIELDS:
        if isinstance(fields.get(key), list | tuple | Mapping):
            raise InputError(f"the {key} is a list or a mapping. Give each label one id, and optionally a name.")
    cells = ("" if is_missing(fields.get(key)) else str(fields[key]) for key in FIELDS)
    id_, name, threshold, task, mark, task_type, catch_all = cells
    id_ = id_ if "id" in fields else name
    return Label(
        id=id_,
        name=name,
        threshold=_threshold(threshold.strip()),
        task=task.strip() or None,
        calibrated_for=mark.strip() or None,
        description=" ".join(_texts(fields.get("description"))),
        examples=_texts(fields.get("examples")),
        parent=parent,
        former_ids=_former_ids(fields.get(FORMER_IDS)),
        task_type=parse_task_type(task_type),
        catch_all=parse_catch_all(catch_all),
        none_examples=_texts(fields.get(NONE_EXAMPLES)),
    )


def _texts(value: Any) -> tuple[str, ...]:
    """Read the texts of a list, or of a cell that has one a line."""
    if is_missing(value):
        return ()
    items = value if is_sequence(value) else str(value).splitlines()
    return tuple(text for item in items if not is_missing(item) and (text := str(item).strip()))


def _former_ids(value: Any) -> tuple[str, ...]:
    """Read a list of ids, or a cell that has them one a line or between semicolons, commas or bars."""
    if isinstance(value, float) and value.is_integer():  # pandas makes floats of integers that have gaps
        value = int(value)
    if isinstance(value, str) and "\n" not in value:
        value = [part.strip(" '\"") for part in re.split(r"[;,|]", value.strip().removeprefix("[").removesuffix("]"))]
    return _texts(value)


def _threshold(text: str) -> float | None:
    if not text:
        return None
    try:
        # No threshold reaches a thousand, so a comma can only be a decimal mark.
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        raise InputError(f"the threshold {text!r} is not a number. Give one from 0 to 1, or leave it empty.") from None
    return round(number / 100, 12) if text.endswith("%") else number
