"""Reads texts with their true labels, and checks those against a catalog."""

import difflib
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.inputs.audit_cells import AUDIT_KEY, NO_ID, TRUE_LABEL, AuditColumn, is_audit
from pipeline.inputs.base import DescribedInput, Scope
from pipeline.inputs.columns import as_valid_utf8, require_text
from pipeline.inputs.files import FileSource
from pipeline.inputs.hub_datasets import with_hub_prefix
from pipeline.inputs.label_cells import REVIEW_MARK, LabelColumn, Spellings
from pipeline.inputs.reader import read_batches, require_column
from pipeline.inputs.sources import find_inputs, name_inputs, source_of
from pipeline.messages import counted
from tars_model import Catalog, InputError, Status
from tars_model.errors import listing
from tars_model.tables.base import TableRequest
from tars_model.tables.formulas import FORMULA
from tars_model.tables.frames import is_missing
from tars_model.texts import clean_texts, join_texts

log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class LabelledOptions:
    """The choices that say how labelled rows are read."""

    text_columns: Sequence[str] = ("text",)
    # None for `label` or `labels`.
    label_column: str | None = None
    # For the tasks that state no type. With None, they are multi-label if some row has several labels of one.
    multi_label: bool | None = None
    # A row with one of these belongs to no label.
    none_labels: Sequence[str] = ()
    # Whether a single-label row with an empty label belongs to no label too. Otherwise it is skipped.
    empty_is_none: bool = False
    limit: int | None = None
    encoding: str | None = None
    # A column whose value is wanted for each usable row.
    group_column: str | None = None


class LabelledData:
    """Labelled rows, which are read again on each iteration.

    Iterating gives batches of usable texts, each with the catalog positions of its labels. In a tree, the positions of
    their ancestors follow.
    """

    def __init__(self, given: Sequence[Any], catalog: Catalog, split: str, options: LabelledOptions) -> None:
        self.name = name_inputs(given)
        self.catalog = catalog
        self.options = options
        self.none_labels = {label.strip() for label in options.none_labels}
        self.multi_label = bool(options.multi_label)
        self.is_stated_multi = "multi" in catalog.task_types(self.multi_label).values()
        self.has_only_scales = len(catalog.scales) == len(catalog.tasks)
        self.stated_types = {label.task: label.task_type for label in catalog if label.task_type}
        # The tasks in which some row has a label.
        self.labelled_tasks = set[str | None]()
        self.skipped = Counter[str]()
        self.empty = 0
        self.groups: list[str] = []
        first_text, *other_texts = options.text_columns
        others = (*other_texts, *filter(None, [options.label_column, options.group_column]), "text", "label", "labels")
        request = TableRequest((first_text, REVIEW_MARK), (*others, TRUE_LABEL, AUDIT_KEY), options.encoding)
        named = [with_hub_prefix(each) if isinstance(source_of(each), FileSource) else each for each in given]
        files = [file for each in named for file in find_inputs([each], request, Scope(split=split))]
        self.label_columns = [self._label_column(file) for file in files if file.table.schema]

    def _text_columns(self, file: DescribedInput) -> Sequence[str]:
        """Return the columns that hold a file's text. A review file has its own name for that."""
        return ["text"] if {REVIEW_MARK, "text"} <= set(file.schema.names) else self.options.text_columns

    def _label_column(self, file: DescribedInput) -> LabelColumn:
        require_text(file, self._text_columns(file))
        if self.options.group_column:
            require_column(file, self.options.group_column, "--by")
        if is_audit(file):
            return AuditColumn(file, self.catalog, self.none_labels, bool(self.options.multi_label))
        is_review = REVIEW_MARK in file.schema.names
        usual = ["labels", "label"] if self.is_stated_multi else ["label", "labels"]
        exact = [name for name in usual if name in file.table.stored_schema.names]
        name = None if is_review else self.options.label_column
        name = name or next((name for name in [*exact, *usual] if name in file.schema.names), "label")
        spellings = Spellings(self.catalog, self.none_labels, loose=is_review, renamed=self.catalog.renamed)
        return LabelColumn(file, name, spellings, self.is_stated_multi)

    def __iter__(self) -> Iterator[tuple[pa.Array, list[list[int]]]]:
        """Yield the batches. Reading to the end settles `multi_label` and `skipped`, and raises for unknown labels."""
        self.skipped = Counter()
        self.empty = 0
        self.groups = []
        usable = 0
        for column, rows in self._rows_to_read():
            for texts, labels in self._read(column, rows):
                usable += len(texts)
                yield texts, labels
        if usable == self.empty:  # a column with no label at all is more likely the wrong one
            self.skipped += Counter({"no label": self.empty})
            raise InputError(
                f"{self.name} has no usable rows{f' ({self.skipped_rows})' if self.skipped else ''}. "
                "Check --text-column and --label-column."
            )

    def _rows_to_read(self) -> Iterator[tuple[LabelColumn, int]]:
        """Yield each file's label column, with the number of its rows that are within the limit."""
        left = self.options.limit or sum(column.file.rows for column in self.label_columns)
        for column in self.label_columns:
            rows = min(left, column.file.rows)
            left -= rows
            yield column, rows

    def _read(self, column: LabelColumn, rows: int) -> Iterator[tuple[pa.Array, list[list[int]]]]:
        text_columns = self._text_columns(column.file)
        positions = self.catalog.positions
        unknown = Counter[str]()
        # Among two labels, no single row shows that the column holds 0/1 vectors: each seems to have both labels.
        is_all_vectors = rows > 1
        group_column = self.options.group_column
        wanted = [*text_columns, *column.names, *filter(None, [group_column])]
        for _, table in read_batches(column.file, wanted, 0, rows):
            columns = [table[name] for name in text_columns]
            if column.file.table.is_spreadsheet:
                columns = [pc.replace_substring_regex(text, f"^'({FORMULA})", r"\1") for text in columns]
            texts, status = clean_texts(join_texts(columns))
            cells = column.ids_in(table)
            is_all_vectors &= all(sorted(given) in ([], ["0", "1"]) for given in cells) and any(cells)
            found = [self._true_ids(ids, code == Status.OK, column) for ids, code in zip(cells, status, strict=True)]
            kept = {row: ids for row, ids in enumerate(found) if ids is not None}
            unknown.update(id_ for ids in kept.values() for id_ in ids if id_ not in positions)
            if kept and not unknown:
                if group_column:
                    values = as_valid_utf8(table[group_column]).to_pylist()
                    self.groups += ["" if is_missing(values[row]) else str(values[row]) for row in kept]
                labels = [self.catalog.with_ancestors(positions[id_] for id_ in ids) for ids in kept.values()]
                yield texts.take(list(kept)), labels
        if is_all_vectors:
            raise column.vectors_refused([1, 0])
        if unknown:
            raise self._unknown_labels(column.file, unknown)

    def _true_ids(self, given: list[str], has_text: bool, column: LabelColumn) -> list[str] | None:
        """Return the ids of a row's labels, or None if the row is skipped."""
        if not has_text or not (given or self._keeps_empty_row(column)):
            self.skipped["no label" if has_text else "no text"] += 1
            return None
        ids = self._own_labels(given)
        if not ids and self.has_only_scales:
            self.skipped["no grade"] += 1
            return None
        by_task = self._by_task(ids)
        self.labelled_tasks.update(by_task)
        for task, own in by_task.items():
            if len(own) > 1 and self.stated_types.get(task, "multi") != "multi":
                raise InputError(
                    f"{column.file} has a row with {listing(own, 3)}, whose task_type is {self.stated_types[task]}. "
                    "Keep one of them, or make the task_type multi."
                )
        if self._are_several(ids):
            if self.options.multi_label is False:
                raise InputError(f"{column.file} has rows with several labels. Use --multi-label.")
            self.multi_label = True
        return ids

    def _keeps_empty_row(self, column: LabelColumn) -> bool:
        """Tell whether a row with an empty cell belongs to no label, as opposed to not having been labelled yet."""
        if isinstance(column, AuditColumn) or self.has_only_scales:
            return False
        if self.is_stated_multi:
            return True
        if not column.has_lists or self.options.multi_label is False:
            self.empty += self.options.empty_is_none
            return self.options.empty_is_none
        if len(self.catalog.tasks) > 1:
            return True
        # A review file has lists only after a multi-label run, and a person has looked at each of its rows.
        self.multi_label = self.multi_label or REVIEW_MARK in column.file.schema.names or self._has_several_anywhere
        return self.multi_label

    @cached_property
    def _has_several_anywhere(self) -> bool:
        """Look ahead, at the label columns alone, for a row with several labels."""
        for column, rows in self._rows_to_read():
            for _, table in read_batches(column.file, column.names, 0, rows):
                if any(self._are_several(self._own_labels(given)) for given in column.ids_in(table)):
                    return True
        return False

    def _own_labels(self, given: list[str]) -> list[str]:
        """Leave out the ids that mean no label, and in a tree those that a deeper one implies."""
        ids = [id_ for id_ in given if id_ != NO_ID and id_ not in self.none_labels]
        if self.catalog.tree and all(id_ in self.catalog.positions for id_ in ids):
            return [self.catalog.ids[tip] for tip in self.catalog.tips(self.catalog.positions[id_] for id_ in ids)]
        return ids

    def _by_task(self, ids: list[str]) -> dict[str | None, list[str]]:
        """Group the ids by their tasks, leaving out those that the catalog lacks."""
        groups: dict[str | None, list[str]] = {}
        for id_ in ids:
            if id_ in self.catalog.positions:
                groups.setdefault(self.catalog.labels[self.catalog.positions[id_]].task, []).append(id_)
        return groups

    def _are_several(self, ids: list[str]) -> bool:
        """Tell whether two of the labels share a task that states no type."""
        return len(ids) > 1 and any(
            len(own) > 1 and task not in self.stated_types for task, own in self._by_task(ids).items()
        )

    @property
    def skipped_rows(self) -> str:
        """Say in words how many rows were skipped, and why."""
        return " and ".join(f"{counted(count, 'row')} with {reason}" for reason, count in self.skipped.items())

    def report(self) -> None:
        """Log what the last reading skipped or assumed."""
        if self.skipped:
            log.warning("Skipped %s in %s.", self.skipped_rows, self.name)
        if self.empty:
            log.info("%s has %s with an empty label, taken to belong to none.", self.name, counted(self.empty, "row"))
        if self.multi_label and not self.options.multi_label:
            log.info("%s has rows with several labels or none, so it is taken as multi-label.", self.name)
        for task, task_type in self.stated_types.items():
            if task and task_type == "multi" and task not in self.labelled_tasks:
                log.warning(
                    "No row of %s has a label of the task %r, so all count as having none. If they were not labelled "
                    "for it, leave that task out of the catalog.",
                    self.name,
                    task,
                )

    def _unknown_labels(self, file: DescribedInput, unknown: Counter[str]) -> InputError:
        by_spelling = {text.casefold(): label.id for label in self.catalog for text in (label.name, label.id)}
        (id_, rows), *others = unknown.most_common()
        nearest = by_spelling[difflib.get_close_matches(id_.casefold(), by_spelling, 1, cutoff=0)[0]]
        more = f" It also lacks {listing((other for other, _ in others), 5)}." if others else ""
        return InputError(
            f"{file} has the label {id_!r} on {counted(rows, 'row')}, which the catalog lacks; "
            f"the nearest id is {nearest!r}.{more} Correct the data, add to the catalog, list it in a renamed label's "
            "former_ids, or give --none-label if it means that no label holds."
        )
