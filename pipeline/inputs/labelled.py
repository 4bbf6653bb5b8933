"""Texts with their true labels, checked against a catalog."""

import difflib
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.inputs.base import DescribedInput, Scope
from pipeline.inputs.columns import as_valid_utf8, require_column, require_text
from pipeline.inputs.files import FileSource
from pipeline.inputs.hub_datasets import with_hub_prefix
from pipeline.inputs.label_cells import REVIEW_MARK, LabelColumn, Spellings
from pipeline.inputs.reader import read_batches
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
    text_columns: Sequence[str] = ("text",)
    # None for `label` or `labels`.
    label_column: str | None = None
    # With None, the data is multi-label if it has lists that are not all of one label.
    multi_label: bool | None = None
    # A row with one of these belongs to no label.
    none_labels: Sequence[str] = ()
    # Whether a single-label row with an empty label does too. Otherwise it is skipped.
    empty_is_none: bool = False
    limit: int | None = None
    encoding: str | None = None
    # A column whose value is wanted for each usable row.
    group_column: str | None = None


class LabelledData:
    """Iterating gives batches of usable texts, each with the catalog positions of its labels.

    In a tree, those of their ancestors follow.
    """

    def __init__(self, given: Sequence[Any], catalog: Catalog, split: str, options: LabelledOptions) -> None:
        self.name = name_inputs(given)
        self.catalog = catalog
        self.options = options
        self.none_labels = {label.strip() for label in options.none_labels}
        self.multi_label = bool(options.multi_label)
        self.skipped = Counter[str]()
        self.empty = 0
        self.groups: list[str] = []
        first_text, *other_texts = options.text_columns
        others = (*other_texts, *filter(None, [options.label_column, options.group_column]), "text", "label", "labels")
        request = TableRequest((first_text, REVIEW_MARK), others, options.encoding)
        named = [with_hub_prefix(each) if isinstance(source_of(each), FileSource) else each for each in given]
        files = [file for each in named for file in find_inputs([each], request, Scope(split=split))]
        self.label_columns = [self._label_column(file) for file in files if file.table.schema]

    def _text_columns(self, file: DescribedInput) -> Sequence[str]:
        """A review file has its own names, whatever the other data's are."""
        return ["text"] if {REVIEW_MARK, "text"} <= set(file.schema.names) else self.options.text_columns

    def _label_column(self, file: DescribedInput) -> LabelColumn:
        require_text(file, self._text_columns(file))
        if self.options.group_column:
            require_column(file, self.options.group_column, "--by")
        is_review = REVIEW_MARK in file.schema.names
        usual = ["labels", "label"] if self.options.multi_label else ["label", "labels"]
        exact = [name for name in usual if name in file.table.stored_schema.names]
        name = None if is_review else self.options.label_column
        name = name or next((name for name in [*exact, *usual] if name in file.schema.names), "label")
        spellings = Spellings(self.catalog, self.none_labels, loose=is_review)
        return LabelColumn(file, name, spellings, bool(self.options.multi_label))

    def __iter__(self) -> Iterator[tuple[pa.Array, list[list[int]]]]:
        """Reading to the end also settles `multi_label` and `skipped`, and raises for labels that the catalog lacks."""
        self.skipped = Counter()
        self.empty = 0
        self.groups = []
        left = self.options.limit or sum(column.file.rows for column in self.label_columns)
        usable = 0
        for column in self.label_columns:
            rows = min(left, column.file.rows)
            left -= rows
            for texts, labels in self._read(column, rows):
                usable += len(texts)
                yield texts, labels
        if usable == self.empty:  # a column with no label at all is more likely the wrong one
            self.skipped += Counter({"no label": self.empty})
            raise InputError(
                f"{self.name} has no usable rows{f' ({self.skipped_rows})' if self.skipped else ''}. "
                "Check --text-column and --label-column."
            )

    def _read(self, column: LabelColumn, rows: int) -> Iterator[tuple[pa.Array, list[list[int]]]]:
        text_columns = self._text_columns(column.file)
        positions = self.catalog.positions
        unknown = Counter[str]()
        group_column = self.options.group_column
        for _, table in read_batches(column.file, [*text_columns, column.name, *filter(None, [group_column])], 0, rows):
            columns = [table[name] for name in text_columns]
            if column.file.table.is_spreadsheet:
                columns = [pc.replace_substring_regex(text, f"^'({FORMULA})", r"\1") for text in columns]
            texts, status = clean_texts(join_texts(columns))
            cells = zip(column.ids_in(table), status, strict=True)
            found = [self._true_ids(given, code == Status.OK, column) for given, code in cells]
            kept = {row: ids for row, ids in enumerate(found) if ids is not None}
            unknown.update(id_ for ids in kept.values() for id_ in ids if id_ not in positions)
            if kept and not unknown:
                if group_column:
                    values = as_valid_utf8(table[group_column]).to_pylist()
                    self.groups += ["" if is_missing(values[row]) else str(values[row]) for row in kept]
                labels = [self.catalog.with_ancestors(positions[id_] for id_ in ids) for ids in kept.values()]
                yield texts.take(list(kept)), labels
        if unknown:
            raise self._unknown_labels(column.file, unknown)

    def _true_ids(self, given: list[str], has_text: bool, column: LabelColumn) -> list[str] | None:
        """None for a row that is skipped."""
        is_empty = not given and (not column.has_lists or self.options.multi_label is False)
        if not has_text or (is_empty and not self.options.empty_is_none):
            self.skipped["no label" if has_text else "no text"] += 1
            return None
        self.empty += is_empty
        ids = [id_ for id_ in given if id_ not in self.none_labels]
        if self.catalog.tree and all(id_ in self.catalog.positions for id_ in ids):  # a whole path is one label
            ids = [self.catalog.ids[tip] for tip in self.catalog.tips(self.catalog.positions[id_] for id_ in ids)]
        # One label for each of several tasks is still single-label, and so is none for any of them.
        tasks = {self.catalog.labels[self.catalog.positions.get(id_, 0)].task for id_ in ids}
        is_empty_list = not given and not is_empty
        if len(tasks) < len(ids) or (is_empty_list and len(self.catalog.tasks) == 1):
            if self.options.multi_label is False:
                raise InputError(f"{column.file} has rows with several labels. Use --multi-label.")
            self.multi_label = True
        return ids

    @property
    def skipped_rows(self) -> str:
        return " and ".join(f"{counted(count, 'row')} with {reason}" for reason, count in self.skipped.items())

    def report(self) -> None:
        if self.skipped:
            log.warning("Skipped %s in %s.", self.skipped_rows, self.name)
        if self.empty:
            log.info("%s has %s with an empty label, taken to belong to none.", self.name, counted(self.empty, "row"))
        if self.multi_label and not self.options.multi_label:
            log.info("%s has rows with several labels or none, so it is taken as multi-label.", self.name)

    def _unknown_labels(self, file: DescribedInput, unknown: Counter[str]) -> InputError:
        by_spelling = {text.casefold(): label.id for label in self.catalog for text in (label.name, label.id)}
        (id_, rows), *others = unknown.most_common()
        nearest = by_spelling[difflib.get_close_matches(id_.casefold(), by_spelling, 1, cutoff=0)[0]]
        more = f" It also lacks {listing((other for other, _ in others), 5)}." if others else ""
        return InputError(
            f"{file} has the label {id_!r} on {counted(rows, 'row')}, which the catalog lacks; "
            f"the nearest id is {nearest!r}.{more} Correct the data, add to the catalog, or give "
            "--none-label if it means that no label holds."
        )
