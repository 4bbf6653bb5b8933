"""Texts with their true labels, checked against a catalog."""

import difflib
import json
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.corpus.columns import require_column, require_text
from pipeline.labelled.cells import Spellings
from pipeline.labelled.sources import Source, open_sources
from pipeline.progress import counted
from pipeline.tracking.store import without_password
from tars_model import Catalog, InputError, Status
from tars_model.errors import listing
from tars_model.spreadsheets import FORMULA
from tars_model.texts import clean_texts, holds_text, join_texts

_LABEL_COLUMNS = ("label", "labels")
log = logging.getLogger("tars")


class LabelledData:
    """Iterating gives batches of usable texts, each with the catalog positions of its labels."""

    def __init__(
        self,
        data: Sequence[str],
        catalog: Catalog,
        text_columns: Sequence[str],
        label_column: str | None,
        multi_label: bool | None,
        split: str,
        limit: int | None = None,
        none_labels: Sequence[str] = (),
        empty_is_none: bool = False,
    ) -> None:
        """With `multi_label` None, the data is multi-label if it has lists that are not all of one label.

        A row with one of `none_labels` belongs to no label. So does a single-label row with an empty one if
        `empty_is_none`; otherwise it is skipped.
        """
        self.none_labels, self.empty_is_none = {label.strip() for label in none_labels}, empty_is_none
        self.name = without_password(", ".join(data))
        self.catalog, self.text_columns, self.limit = catalog, text_columns, limit
        self.stated = multi_label
        wanted = [*text_columns, *([label_column] if label_column else _LABEL_COLUMNS)]
        sources = [source for given in data for source in open_sources(given, wanted, split)]
        self.sources = [(source, self._check(source, None if source.is_review else label_column)) for source in sources]
        self.multi_label, self.skipped = bool(multi_label), Counter[str]()
        self.empty = 0

    def _text_columns(self, source: Source) -> Sequence[str]:
        """A review file has its own names, whatever the other data's are."""
        return ["text"] if source.is_review and "text" in source.schema.names else self.text_columns

    def _check(self, source: Source, column: str | None) -> str:
        require_text(source.schema, self._text_columns(source), source.name)
        usual = _LABEL_COLUMNS[::-1] if self.stated else _LABEL_COLUMNS
        column = column or next((name for name in usual if name in source.schema.names), "label")
        kind = require_column(source.schema, column, source.name, "--label-column")
        item = kind.value_type if _is_list(kind) else kind
        item = item.value_type if pa.types.is_dictionary(item) else item
        if not (
            holds_text(item) or isinstance(item, pa.JsonType) or pa.types.is_primitive(item)
        ) or pa.types.is_temporal(item):
            raise _wrong_type(source, column, kind)
        return column

    def __iter__(self) -> Iterator[tuple[pa.Array, list[list[int]]]]:
        """Reading to the end also settles `multi_label` and `skipped`, and raises for labels that the catalog lacks."""
        self.skipped, self.empty, left, usable = Counter(), 0, self.limit, 0
        for source, column in self.sources:
            unknown = Counter[str]()
            spellings = Spellings(self.catalog, self.none_labels, loose=source.is_review)
            has_lists = _is_list(source.schema.field(column).type) or column == "labels" or bool(self.stated)
            for table in source.tables([*self._text_columns(source), column]):
                table = table.slice(0, left)
                columns = [table[name] for name in self._text_columns(source)]
                if source.is_csv:
                    columns = [pc.replace_substring_regex(text, f"^'({FORMULA})", r"\1") for text in columns]
                texts, status = clean_texts(join_texts(columns))
                kept, labels = [], []
                for row, value in enumerate(_values(table[column])):
                    given = self._ids(value, source, column, spellings, has_lists)
                    is_empty = not given and (not has_lists or self.stated is False)
                    if status[row] != Status.OK:
                        self.skipped["no text"] += 1
                    elif is_empty and not self.empty_is_none:
                        self.skipped["no label"] += 1
                    else:
                        ids = [id_ for id_ in given if id_ not in self.none_labels]
                        self.empty += is_empty
                        if ids or not (given or is_empty):
                            self._note_count(ids, source)
                        unknown.update(id_ for id_ in ids if id_ not in self.catalog.positions)
                        kept.append(row)
                        labels.append([self.catalog.positions.get(id_, -1) for id_ in ids])
                if kept and not unknown:
                    usable += len(kept)
                    yield texts.take(kept), labels
                left = None if left is None else left - len(table)
                if left == 0:
                    break
            if unknown:
                raise self._unknown_labels(source, unknown)
        if usable == self.empty:  # a column with no label at all is more likely the wrong one
            self.skipped += Counter({"no label": self.empty})
            raise InputError(
                f"{self.name} has no usable rows{f' ({self.skipped_rows})' if self.skipped else ''}. "
                "Check --text-column and --label-column."
            )

    @property
    def skipped_rows(self) -> str:
        return " and ".join(f"{counted(count, 'row')} with {reason}" for reason, count in self.skipped.items())

    def report(self) -> None:
        if self.skipped:
            log.warning("Skipped %s in %s.", self.skipped_rows, self.name)
        if self.empty:
            log.info("%s has %s with an empty label, taken to belong to none.", self.name, counted(self.empty, "row"))
        if self.multi_label and not self.stated:
            log.info("%s has rows with several labels or none, so it is taken as multi-label.", self.name)

    def _note_count(self, ids: list[str], source: Source) -> None:
        """One label for each of several tasks is still single-label, and so is none for any of them."""
        tasks = {self.catalog.labels[self.catalog.positions.get(id_, 0)].task for id_ in ids}
        if len(tasks) < len(ids) or (not ids and len(self.catalog.tasks) == 1):
            if self.stated is False:
                raise InputError(f"{source.name} has rows with several labels. Use --multi-label.")
            self.multi_label = True

    def _ids(self, value: Any, source: Source, column: str, spellings: Spellings, has_lists: bool) -> list[str]:
        names = source.class_names.get(column)
        if has_lists and isinstance(value, str):
            value = spellings.split(value)
        ids = []
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, float) and item == item and not item.is_integer():
                raise _wrong_type(source, column, f"numbers such as {item}")
            if isinstance(item, dict | list):
                raise _wrong_type(source, column, "nested values")
            if item is None or item != item or (names and item == -1):
                continue
            if isinstance(item, float):  # pandas makes floats of integers that have gaps
                item = int(item)
            if names and isinstance(item, int) and 0 <= item < len(names):
                item = names[item]
            text = item.decode(errors="replace") if isinstance(item, bytes) else str(item)
            if isinstance(item, bool) and text not in self.catalog.positions:
                text = text.lower()
            if text.strip():
                ids.append(spellings.id_of(text))
        return list(dict.fromkeys(ids))

    def _unknown_labels(self, source: Source, unknown: Counter[str]) -> InputError:
        by_spelling = {text.casefold(): label.id for label in self.catalog for text in (label.name, label.id)}
        (id_, rows), *others = unknown.most_common()
        nearest = by_spelling[difflib.get_close_matches(id_.casefold(), by_spelling, 1, cutoff=0)[0]]
        more = f" It also lacks {listing((other for other, _ in others), 5)}." if others else ""
        return InputError(
            f"{source.name} has the label {id_!r} on {counted(rows, 'row')}, which the catalog lacks; "
            f"the nearest id is {nearest!r}.{more} Correct the data, add to the catalog, or give "
            "--none-label if it means that no label holds."
        )


def _values(column: pa.ChunkedArray) -> list[Any]:
    """`datasets` keeps a column of mixed strings and numbers as JSON."""
    values = column.to_pylist()
    return [value and _decoded(value) for value in values] if isinstance(column.type, pa.JsonType) else values


def _decoded(value: str) -> Any:
    try:
        return json.loads(value)
    except ValueError:  # it leaves a string such as 007 unquoted, taking it for JSON already
        return value


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _wrong_type(source: Source, column: str, held: object) -> InputError:
    return InputError(
        f"The label column {column!r} of {source.name} has the wrong type: it holds {held}, not label ids (strings or "
        "integers) or lists of them. Name another with --label-column."
    )
