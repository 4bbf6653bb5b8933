"""Reads label ids from the cells of a table, as people, spreadsheets and annotation tools write them."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any
from unicodedata import normalize

import pyarrow as pa

from pipeline.inputs.base import DescribedInput
from pipeline.inputs.reader import require_column
from tars_model import Catalog, InputError, Label
from tars_model.tables.formulas import from_cell
from tars_model.tables.frames import is_missing
from tars_model.tables.json_tables import HAS_LISTS
from tars_model.texts import holds_text

# The column by which a review file is known.
REVIEW_MARK = "in_doubt"
# Label Studio writes several labels as an object with this key.
CHOICES = "choices"
_BITS = {"0", "1", "false", "true"}
# Between the items of a list, as people, pandas and NumPy write one.
_SEPARATOR = re.compile(r"[;|,\n]|'\s+'")
_NUMPY_NUMBERS = re.compile(r"\[[\d.\s]+\]")


def join_ids(ids: list[str]) -> str:
    """Write several ids as one cell, which `Spellings.split` reads back."""
    if any(";" in id_ for id_ in ids):
        return json.dumps(ids, ensure_ascii=False)
    return "; ".join(ids)


def class_names(schema: pa.Schema, column: str) -> list[str] | None:
    """Return the names that a column's integers stand for, if the `datasets` library has noted any."""
    noted = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    feature = noted.get("info", {}).get("features", {}).get(column, {})
    inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
    return inner["names"] if isinstance(inner, dict) and inner.get("_type") == "ClassLabel" else None


class Spellings:
    """The ways in which a cell may name a catalog's labels.

    `loose` also takes what a person or a spreadsheet makes of an id: its name, another case, or 7 for 007.
    `renamed` gives the present id for each former one.
    """

    def __init__(
        self, catalog: Catalog, none_labels: Collection[str], loose: bool, renamed: Mapping[str, str] | None = None
    ) -> None:
        exact = {**(renamed or {}), **{id_: id_ for id_ in [*catalog.ids, *none_labels]}}
        # A Mac may store an accent as two characters, and a web page a blank as a no-break space.
        self.known = {normalize("NFKC", text): id_ for text, id_ in exact.items()} | exact
        self.loose = dict[str, set[str]]()
        if loose:
            for label in [*catalog, *map(Label, filter(None, none_labels))]:
                for text in (label.id, label.name, label.caption, *label.former_ids):
                    self.loose.setdefault(_normalised(text), set()).add(label.id)

    def id_of(self, text: str) -> str:
        """Return the id that a text stands for. If that is none or several, return the text without its blanks."""
        if text in self.known:
            return self.known[text]
        text = text.strip()
        for spelling in (text, from_cell(text), _as_integer(text), normalize("NFKC", text)):
            if spelling in self.known:
                return self.known[spelling]
        meant = self.loose.get(_normalised(from_cell(text)), set())
        return next(iter(meant)) if len(meant) == 1 else text

    def knows(self, item: object) -> bool:
        """Tell whether an item of a cell stands for a label."""
        return self.id_of(str(item)) in self.known

    def split(self, cell: str) -> list[Any]:
        """Return the items of a list that is written in one cell."""
        if self.knows(cell):
            return [cell]
        cell = from_cell(cell.strip())
        with suppress(ValueError, RecursionError):
            if isinstance(listed := _without_wrapper(json.loads(cell, parse_float=str)), list):
                return listed
        if _NUMPY_NUMBERS.fullmatch(cell):
            return cell[1:-1].split()
        by_semicolons = [part for part in cell.split(";") if part.strip()]
        by_any = [part.strip(" '\"") for part in _SEPARATOR.split(cell.removeprefix("[").removesuffix("]"))]
        # An id may itself hold any separator, so the first reading that gives only ids is taken. doccano writes "a#b".
        for parts in (by_semicolons, by_any, cell.split("#")):
            if {self.knows(part) for part in parts if part.strip()} == {True}:
                return parts
        return by_semicolons if any(map(self.knows, by_semicolons)) else by_any


class LabelColumn:
    """One input's column of labels."""

    def __init__(
        self,
        file: DescribedInput,
        name: str,
        spellings: Spellings,
        is_multi_label: bool,
        option: str = "--label-column",
    ) -> None:
        self.option = option
        self.file = file
        self.name = name
        # The columns that `ids_in` reads.
        self.names = [name]
        self.spellings = spellings
        self.class_names = class_names(file.table.stored_schema, name)
        kind = require_column(file, name, option)
        if pa.types.is_struct(kind) and CHOICES in kind.names:
            kind = kind.field(CHOICES).type
        has_json_lists = HAS_LISTS in (file.schema.field(name).metadata or {})
        self.has_lists = _is_list(kind) or has_json_lists or name == "labels" or is_multi_label
        item = kind.value_type if _is_list(kind) else kind
        item = item.value_type if pa.types.is_dictionary(item) else item
        is_plain = holds_text(item) or isinstance(item, pa.JsonType) or pa.types.is_primitive(item)
        if not is_plain or pa.types.is_temporal(item):
            raise self._wrong_type(kind)

    def ids_in(self, table: pa.Table) -> list[list[str]]:
        """Return the ids in each row of a batch. One that the catalog lacks is returned as it was written."""
        column = table[self.name]
        if isinstance(column.type, pa.JsonType):  # how `datasets` keeps a column of mixed strings and numbers
            return [self._ids(value and _decoded(value)) for value in column.to_pylist()]
        # As bytes, so that a stray one makes an unknown label and no crash.
        values = (column.cast(pa.binary()) if column.type == pa.string() else column).to_pylist()
        return [self._ids(value.decode(errors="replace") if isinstance(value, bytes) else value) for value in values]

    def _ids(self, cell: Any) -> list[str]:
        items = _without_wrapper(cell)
        # Where one label is expected, "2,0" may be a number.
        if isinstance(items, str) and (self.has_lists or not re.fullmatch(r"\d+,\d+", items)):
            items = self.spellings.split(items)
        elif not isinstance(items, list):
            items = [items]
        texts = [text for text in map(self._text, items) if text.strip()]
        if len(texts) > len(set(texts)) and {_as_integer(text).lower() for text in texts} <= _BITS:
            raise self.vectors_refused(cell)
        if isinstance(cell, str) and texts and not self.has_lists and not any(map(self.spellings.knows, texts)):
            texts = [cell]  # one unknown label, which may hold a separator
        return list(dict.fromkeys(map(self.spellings.id_of, texts)))

    def _text(self, item: Any) -> str:
        if is_missing(item) or (self.class_names and item == -1):
            return ""
        if isinstance(item, dict | list):
            raise self._wrong_type("nested values")
        if isinstance(item, float):
            if not item.is_integer():
                raise self._wrong_type(f"numbers such as {item}")
            item = int(item)  # pandas makes floats of integers that have gaps
        if self.class_names and isinstance(item, int) and 0 <= item < len(self.class_names):
            return self.class_names[item]
        if isinstance(item, bool) and str(item) not in self.spellings.known:
            return str(item).lower()
        return item.decode(errors="replace") if isinstance(item, bytes) else str(item)

    def _wrong_type(self, held: object) -> InputError:
        return InputError(
            f"The label column {self.name!r} of {self.file} has the wrong type: it holds {held}, not label ids "
            f"(strings or integers) or lists of them. Name another with {self.option}."
        )

    def vectors_refused(self, example: object) -> InputError:
        """Return the error for a column of 0/1 vectors. A catalog's order has no meaning, so they cannot be read."""
        return InputError(
            f"The label column {self.name!r} of {self.file} holds 0/1 vectors, such as {str(example)[:60]}, which do "
            "not say which place is which label. Replace each with the list of the ids that it marks."
        )


def _normalised(text: str) -> str:
    """Return a text without what a person or a spreadsheet may change: case, spacing, and the form of a number."""
    text = " ".join(text.replace("_", " ").split()).casefold()
    if re.fullmatch(r"[+-]?\d{1,15}([.,]\d+)?", text):
        return repr(float(text.replace(",", ".")))
    return text


def _as_integer(text: str) -> str:
    """Turn "2.0" into "2", since pandas writes integers so in a column that has gaps."""
    return re.sub(r"^(-?\d+)\.0*$", r"\1", text)


def _without_wrapper(value: Any) -> Any:
    return value[CHOICES] if isinstance(value, dict) and CHOICES in value else value


def _decoded(value: str) -> Any:
    try:
        return json.loads(value)
    except ValueError:  # `datasets` leaves a string such as 007 unquoted, taking it for JSON already
        return value


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
