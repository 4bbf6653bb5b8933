"""Turns whatever a text column holds into strings, with a status for each row."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tars_model.decisions.scores import Status
from tars_model.errors import InputError, listing
from tars_model.tables.base import TableRequest
from tars_model.tables.frames import Frame, as_arrow, is_missing, is_table
from tars_model.texts.visible import string_bytes, visible_texts

Texts: TypeAlias = Iterable[Any] | Frame | pa.Array | pa.ChunkedArray
TEXT_COLUMN = "text"
MOST_TEXT_BYTES = 256 << 20
DIGEST = np.dtype("S16")
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


def holds_text(kind: pa.DataType) -> bool:
    """Tell whether a column of this type can be read as text."""
    if pa.types.is_dictionary(kind):
        return holds_text(kind.value_type)
    return kind in _TEXT_TYPES or pa.types.is_null(kind) or pa.types.is_fixed_size_binary(kind)


def is_all_missing(column: pa.Array | pa.ChunkedArray) -> bool:
    """Tell whether a column has no values. pandas gives such a column the type of a number."""
    return pc.all(pc.is_null(column, nan_is_null=True), min_count=0).as_py()


def clean_texts(texts: Texts, raw_text: bool = True) -> tuple[pa.Array, np.ndarray]:
    """Return the texts as strings, and each row's status. Without `raw_text`, markup and quoted mail are left out."""
    values: Any = text_column_of(texts) if is_table(texts) else texts
    if isinstance(values, pa.Array | pa.ChunkedArray):
        strings, invalid = _from_arrow(values)
    else:
        strings, invalid = _from_python([values] if isinstance(values, str | bytes) else values)
    strings = strings.fill_null("")
    invalid |= pc.binary_length(strings).to_numpy() > MOST_TEXT_BYTES
    if not raw_text:
        strings = visible_texts(pc.if_else(invalid, "", strings) if invalid.any() else strings)
    return strings, np.select([invalid, _is_blank(strings)], [Status.INVALID, Status.EMPTY], Status.OK).astype(np.int8)


def _is_blank(strings: pa.Array) -> np.ndarray:
    """Tell which strings show nothing. The pattern is slow, so it skips those that start with printable ASCII."""
    data, bounds = string_bytes(strings)
    is_blank = np.diff(bounds) == 0
    rows = np.flatnonzero(~is_blank)
    first_bytes = data[bounds[rows]]
    doubtful = rows[(first_bytes <= ord(" ")) | (first_bytes > ord("~"))]
    if len(doubtful):
        is_blank[doubtful] = pc.match_substring_regex(strings.take(doubtful), r"^[\s\pZ\pC]*$")
    return is_blank


def text_column_of(table: Any) -> pa.ChunkedArray:
    """Return a table's column `text`, or its only column whatever the name."""
    arrow = as_arrow(table)
    names = arrow.column_names
    found = names if len(names) == 1 else [name for _, name in TableRequest((TEXT_COLUMN,)).find_in(names)]
    if len(found) != 1 or names.count(found[0]) > 1:
        raise InputError(
            f"The table has the columns {listing(names)}, so it is not clear which holds the text. "
            f"Name one of them {TEXT_COLUMN!r}, or give it alone."
        )
    return arrow[found[0]]


def join_texts(columns: Sequence[pa.Array | pa.ChunkedArray]) -> pa.Array | pa.ChunkedArray:
    """Join several columns into one text, a line each. Bytes stay bytes, so that an undecodable row is reported."""
    columns = [
        column if holds_text(column.type) or not is_all_missing(column) else pa.nulls(len(column)) for column in columns
    ]
    if len(columns) == 1:
        return columns[0]
    newline = pa.scalar(b"\n", pa.large_binary())
    nothing = pa.scalar(None, pa.large_binary())
    joined = pa.nulls(len(columns[0]), pa.large_binary())
    for column in map(_as_bytes, columns):
        part = pc.if_else(pc.equal(pc.binary_length(column), 0), nothing, column)
        joined = pc.coalesce(pc.binary_join_element_wise(joined, part, newline), joined, part)
    return joined


def text_digests(texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return a hash of each text, by which it is recognised in another row."""
    raw = _as_bytes(texts).fill_null(b"").to_pylist()
    return np.frombuffer(
        b"".join([hashlib.blake2b(text, digest_size=DIGEST.itemsize).digest() for text in raw]), DIGEST
    )


def _as_bytes(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    column = column.cast(pa.large_binary())
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _from_arrow(column: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    if not holds_text(column.type):
        return _from_python(column.to_pylist())
    # By way of bytes, because readers do not check that a string column holds UTF-8, and this cast does.
    raw = _as_bytes(column)
    try:
        return raw.cast(pa.large_string()), np.zeros(len(raw), bool)
    except pa.ArrowInvalid:
        return _from_python(raw.to_pylist())


def _from_python(values: Iterable[Any]) -> tuple[pa.Array, np.ndarray]:
    decoded = [_decode(value) for value in values]
    return pa.array(decoded, pa.large_string()), np.array([text is None for text in decoded], bool)


def _decode(value: Any) -> str | None:
    if is_missing(value):
        return ""
    try:
        raw = value.encode() if isinstance(value, str) else value
        return raw.decode() if isinstance(raw, bytes) else None
    except UnicodeError:
        return None
