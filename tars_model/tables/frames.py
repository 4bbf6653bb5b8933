"""Converts tables in memory to Arrow, without importing the libraries that they come from."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from tars_model.errors import InputError, listing
from tars_model.tables.base import Table, TableRequest, WholeTable, string_array
from tars_model.tables.json_tables import as_text


class Frame(Protocol):
    """A frame is a table in memory, as far as a type checker can tell one."""

    @property
    def columns(self) -> Any:
        """Return the columns, or their names."""


def is_frame(value: Any) -> bool:
    """Tell whether a value is a table of pandas, Polars, Arrow, `datasets`, Ray or a library like them."""
    is_tabular = any(hasattr(type(value), name) for name in ("columns", "column_names"))
    return (is_tabular and not isinstance(value, Mapping)) or isinstance(value, pa.RecordBatchReader)


def is_table(value: Any) -> bool:
    """Tell whether a value is a frame, a dict of columns, or a list of rows."""
    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(row, Mapping) for row in value)
    return is_frame(value) or isinstance(value, Mapping)


def library_of(table: Any) -> str:
    """Name the library that defines a table's class or one of its bases, or return an empty string."""
    libraries = (owner.__module__.partition(".")[0] for owner in type(table).__mro__)
    return next((name for name in libraries if name in ("pandas", "polars", "datasets", "ray")), "")


def as_arrow(table: Any) -> pa.Table:
    """Convert anything that `is_table` accepts to an Arrow table."""
    library = library_of(table)
    if library == "pandas":
        named_levels = [name for name in table.index.names if name is not None and name not in table.columns]
        frame = table.reset_index(named_levels) if named_levels else table
        return _from_columns(frame.items())
    if library == "datasets" and is_frame(table):
        return table.with_format("arrow")[:] if hasattr(table, "__len__") else as_arrow(list(table))
    if library == "ray":
        batches = table.iter_batches(batch_size=None, batch_format="pyarrow")
        return pa.concat_tables(list(batches) or [pa.table({})], promote_options="permissive")
    if isinstance(table, list | tuple):
        names = dict.fromkeys(name for row in table for name in row)
        return _from_columns((name, [row.get(name) for row in table]) for name in names)
    if isinstance(table, Mapping):
        return _from_mapping(table)
    return pa.table(table.collect() if library == "polars" and hasattr(table, "collect") else table)


def _from_mapping(columns: Mapping[Any, Any]) -> pa.Table:
    if any(is_frame(value) for value in columns.values()):
        raise InputError(f"The table has the splits {listing(columns)}. Give one of them.")
    lengths = {len(value) if _is_column(value) else None for value in columns.values()}
    if None in lengths or len(lengths) > 1:
        raise InputError(
            f"The mapping of {listing(columns, 5)} is not a table. Give each column a list, all of one length."
        )
    return _from_columns(columns.items())


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping)


def _from_columns(columns: Iterable[tuple[Any, Any]]) -> pa.Table:
    named = list(columns)
    return pa.table([_as_array(values) for _, values in named], [str(name) for name, _ in named])


def _as_array(values: Any) -> pa.Array:
    """Convert a column to Arrow. Values of mixed types become text, as they do in JSON."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, UnicodeError, OverflowError):
        plain = (value.tolist() if isinstance(value, np.ndarray | np.generic) else value for value in values)
        return string_array([None if is_missing(value) else as_text(value) for value in plain])


def is_missing(value: Any) -> bool:
    """Tell whether a value is None, NaN or pandas' NA."""
    return value is None or (isinstance(value, float) and np.isnan(value)) or type(value).__name__ == "NAType"


def open_frame(table: Any, request: TableRequest) -> Table:
    """Describe a table in memory."""
    return WholeTable.of(partial(pa.Table.slice, as_arrow(table)), request)
