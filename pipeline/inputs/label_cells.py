"""Label ids as they stand in the cells of a table."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import pyarrow as pa

from pipeline.inputs.base import DescribedInput
from pipeline.inputs.columns import require_column
from tars_model import Catalog, InputError, Label
from tars_model.tables.formulas import from_cell
from tars_model.tables.frames import is_missing
from tars_model.tables.json_tables import HAS_LISTS
from tars_model.texts import holds_text

# The column by which a review file is known.
REVIEW_MARK = "in_doubt"


def join_ids(ids: list[str]) -> str:
    return json.dumps(ids, ensure_ascii=False) if any(";" in id_ for id_ in ids) else "; ".join(ids)


def class_names(schema: pa.Schema, column: str) -> list[str] | None:
    """The names that a column's integers stand for, if the `datasets` library has noted any."""
    noted = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    feature = noted.get("info", {}).get("features", {}).get(column, {})
    inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
    return inner["names"] if isinstance(inner, dict) and inner.get("_type") == "ClassLabel" else None


class Spellings:
    """`loose` also takes what a person or a spreadsheet makes of an id: its name, another case, or 7 for 007."""

    def __init__(self, catalog: Catalog, none_labels: Collection[str], loose: bool) -> None:
        self.known = {*catalog.ids, *none_labels}
        self.loose = dict[str, set[str]]()
        for label in [*catalog, *map(Label, filter(None, none_labels))] if loose else ():
            for text in (label.id, label.name, label.caption):
                self.loose.setdefault(_essence(text), set()).add(label.id)

    def id_of(self, text: str) -> str:
        """The text without its blanks, if it stands for no id or for several."""
        for spelling in (text, text := text.strip(), from_cell(text)):
            if spelling in self.known:
                return spelling
        meant = self.loose.get(_essence(from_cell(text)), set())
        return next(iter(meant)) if len(meant) == 1 else text

    def split(self, cell: str) -> list[object]:
        """A list in one cell, as a review file, a person or pandas writes it."""
        if self.id_of(cell) in self.known:
            return [cell]
        cell = from_cell(cell.strip())
        with suppress(ValueError):
            if isinstance(listed := json.loads(cell, parse_float=str), list):
                return listed
        # An id may hold a comma or a bar, so those separate only where semicolons give no id.
        parts = [part for part in cell.split(";") if part.strip()]
        if any(self.id_of(part) in self.known for part in parts):
            return [*parts]
        return [part.strip(" '\"") for part in re.split(r"[;|,]|'\s+'", cell.removeprefix("[").removesuffix("]"))]


def _essence(text: str) -> str:
    text = " ".join(text.replace("_", " ").split()).casefold()
    return repr(float(text.replace(",", "."))) if re.fullmatch(r"[+-]?\d{1,15}([.,]\d+)?", text) else text


class LabelColumn:
    """Reads the ids in one input's label column."""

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
        self.spellings = spellings
        self.class_names = class_names(file.table.stored_schema, name)
        kind = require_column(file, name, option)
        has_json_lists = HAS_LISTS in (file.schema.field(name).metadata or {})
        self.has_lists = _is_list(kind) or has_json_lists or name == "labels" or is_multi_label
        item = kind.value_type if _is_list(kind) else kind
        item = item.value_type if pa.types.is_dictionary(item) else item
        is_plain = holds_text(item) or isinstance(item, pa.JsonType) or pa.types.is_primitive(item)
        if not is_plain or pa.types.is_temporal(item):
            raise self._wrong_type(kind)

    def ids_in(self, table: pa.Table) -> list[list[str]]:
        column = table[self.name]
        if isinstance(column.type, pa.JsonType):  # how `datasets` keeps a column of mixed strings and numbers
            return [self._ids(value and _decoded(value)) for value in column.to_pylist()]
        # As bytes, so that a stray one makes an unknown label and no crash.
        values = (column.cast(pa.binary()) if column.type == pa.string() else column).to_pylist()
        return [self._ids(value.decode(errors="replace") if isinstance(value, bytes) else value) for value in values]

    def _ids(self, value: Any) -> list[str]:
        if self.has_lists and isinstance(value, str):
            value = self.spellings.split(value)
        texts = map(self._text, value if isinstance(value, list) else [value])
        return list(dict.fromkeys(self.spellings.id_of(text) for text in texts if text.strip()))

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


def _decoded(value: str) -> Any:
    try:
        return json.loads(value)
    except ValueError:  # it leaves a string such as 007 unquoted, taking it for JSON already
        return value


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
