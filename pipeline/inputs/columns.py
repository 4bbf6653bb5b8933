"""Chooses the columns that a run reads, and the types that the id and kept columns have in its output."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.inputs.base import DescribedInput
from pipeline.inputs.candidates import CandidateColumn
from pipeline.inputs.memory import describe_table
from pipeline.inputs.reader import read_batches, require_column
from tars_model.decisions.decider import PAIR_SCHEMA, RESULT_SCHEMA
from tars_model.errors import InputError, listing
from tars_model.tables.parquet_tables import ParquetTable
from tars_model.texts import holds_text, is_all_missing, join_texts

JOINED_TEXT = "_text"
CANDIDATES = "_candidates"
FEW_ROWS = 4
TINY_FILE_BYTES = 4096
OUR_COLUMNS = frozenset({"id", *RESULT_SCHEMA.names, *PAIR_SCHEMA.names})
# Few readers, and few of Arrow's own functions, take view types.
_WITHOUT_VIEWS = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


class RowSizes(NamedTuple):
    """Row sizes are the average bytes in a row's text and in the whole row, by which work is divided."""

    text: float = 500
    whole: float = 500
    # With labels for each row, their share of the catalog.
    label_share: float = 1
    # Whether each row's vector is stored, which spares the encoder.
    has_vectors: bool = False


def require_text(file: DescribedInput, names: Iterable[str]) -> None:
    """Refuse a file unless these columns hold text."""
    for name in names:
        spellings = [stored for wanted, stored in file.table.loose_names if wanted == name]
        if file.table.is_spreadsheet and name in file.schema.names and len(spellings) < 2:
            continue  # all its columns hold text, and those of one name are read as one
        kind = require_column(file, name, "--text-column")
        if not holds_text(kind) and not all(is_all_missing(table[name]) for _, table in read_batches(file, [name])):
            others = listing(field.name for field in file.schema if holds_text(field.type)) or "none"
            raise InputError(
                f"The column {name!r} of {file} holds {kind}, not text. Its text columns: {others}. "
                "Name one with --text-column."
            )


def texts_of(table: Any, columns: Sequence[str], name: str) -> pa.ChunkedArray:
    """Return the texts of a table in memory, with several columns joined."""
    file = describe_table(table, columns, name)
    require_text(file, columns)
    batches = [join_texts([batch[column] for column in columns]) for _, batch in read_batches(file, columns)]
    return pa.chunked_array([_cast(batch, pa.large_binary()) for batch in batches], pa.large_binary())


def has_id_column(file: DescribedInput) -> bool:
    """Tell whether a file has an id by default. `ID` is not one where a program has spelt the text column exactly."""
    loose = dict(file.table.loose_names)
    is_typed_loosely = file.table.is_spreadsheet or file.table.request.key_columns[0] in loose
    return "id" in file.schema.names and (is_typed_loosely or "id" not in loose)


def output_names(kept: Sequence[str], ours: Iterable[str] = OUR_COLUMNS) -> list[str]:
    """Return the kept columns' names in the output. One that clashes with ours, in any case, gets a prefix."""
    # DuckDB and Spark ignore case.
    reserved = {name.casefold() for name in (*ours, JOINED_TEXT, CANDIDATES)}
    taken = reserved | {name.casefold() for name in kept}
    names = []
    for name in kept:
        if name.casefold() in reserved:
            while name.casefold() in taken:
                name = f"input_{name}"
            taken.add(name.casefold())
        names.append(name)
    return names


@dataclass(frozen=True)
class Columns:
    """The columns of a run are those that it reads from each input, with the types that it writes."""

    text: tuple[str, ...]
    id: str | None
    keep: tuple[str, ...]
    # The id and the kept columns, as the output has them.
    carried: pa.Schema
    candidates: CandidateColumn | None = None

    @classmethod
    def choose(
        cls,
        files: Sequence[DescribedInput],
        text: Sequence[str],
        id_: str | None,
        keep: Sequence[str],
        results: Sequence[str] = (),
    ) -> Columns:
        """Choose types that fit all the files. `results` names any further columns that the output has."""

        def common(name: str) -> pa.DataType:
            kinds = [file.schema.field(name).type for file in files if file.schema.get_field_index(name) >= 0]
            # A column of nothing but nulls will probably hold text one day.
            return _common_type(kinds) if not all(map(pa.types.is_null, kinds)) else pa.string()

        fields = [("id", pa.string() if id_ is None else common(id_))]
        names = output_names(keep, [*OUR_COLUMNS, *results])
        fields += [(written, common(name)) for name, written in zip(keep, names, strict=True)]
        return cls(tuple(text), id_, tuple(keep), pa.schema(fields))

    @property
    def sources(self) -> list[tuple[str, pa.Field]]:
        """Return each input column that is carried, with what it becomes."""
        return [(name, field) for name, field in zip([self.id, *self.keep], self.carried, strict=True) if name]

    @property
    def needed(self) -> list[str]:
        """Return the names of all the columns to read."""
        return [*self.text, *(name for name, _ in self.sources), *([self.candidates.name] if self.candidates else [])]

    def check_fit(self, file: DescribedInput) -> None:
        """Refuse, before any work, a file with a value that the output's types would change."""
        if self.candidates:
            self.candidates.check(file)
        for name, field in self.sources:
            kind = require_column(file, name, "--id-column" if field.name == "id" else "--keep")
            if _WITHOUT_VIEWS.get(kind, kind) == field.type or pa.types.is_null(kind):
                continue
            if not all(_survives(table[name], field.type) for _, table in read_batches(file, [name])):
                raise InputError(
                    f"The column {name!r} of {file} holds {kind}, which does not fit the output's {field.type} "
                    "without loss. Give it one type in all files, or score this file into another --output."
                )

    def row_sizes(self, file: DescribedInput) -> RowSizes:
        """Estimate the sizes of a file's rows from the first of them."""
        is_tiny = file.input.size <= TINY_FILE_BYTES and file.rows <= FEW_ROWS and isinstance(file.table, ParquetTable)
        if is_tiny and not self.candidates:  # reading it here would take as long as reading it to score
            return RowSizes()
        for _, table in read_batches(file, self.needed, 0, min(file.rows, 256)):
            documents = self.documents(table, file, 0)
            sizes = RowSizes(documents[JOINED_TEXT].nbytes / len(table), documents.nbytes / len(table))
            if not self.candidates:
                return sizes
            labels = pc.mean(pc.list_value_length(documents[CANDIDATES])).as_py()
            return sizes._replace(label_share=max(1, labels) / len(self.candidates.catalog))
        return RowSizes()

    def documents(self, table: pa.Table, file: DescribedInput, start: int) -> pa.Table:
        """Return rows as a worker takes them: the carried columns, then the text and any candidates."""
        columns = [as_valid_utf8(_cast(table[name], field.type)) for name, field in self.sources]
        if self.id is None:
            rows = pa.array(np.arange(start, start + len(table))).cast(pa.string())
            columns.insert(0, pc.binary_join_element_wise(file.name, rows, ":"))
        text = join_texts([table[name] for name in self.text])
        documents = pa.Table.from_arrays(columns, schema=self.carried)
        documents = documents.append_column(JOINED_TEXT, _cast(text, pa.large_binary()))
        if self.candidates:
            return documents.append_column(CANDIDATES, self.candidates.id_lists(file, table))
        return documents


def _plain(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else _WITHOUT_VIEWS.get(kind, kind)


def _common_type(kinds: list[pa.DataType]) -> pa.DataType:
    if all(kind == kinds[0] for kind in kinds):
        return _WITHOUT_VIEWS.get(kinds[0], kinds[0])
    try:
        schemas = [pa.schema([("column", _plain(kind))]) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        present = [_plain(kind) for kind in kinds if not pa.types.is_null(kind)]
        # Text can hold any number, whichever file comes first.
        return next(filter(holds_text, present), present[0])


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    return column if column.type == kind else column.cast(_plain(column.type)).cast(kind)


def as_valid_utf8(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace broken characters, one of which would make DuckDB and pandas refuse the whole output."""
    if column.type not in (pa.string(), pa.large_string()):
        return column
    try:
        column.validate(full=True)
        return column
    except pa.ArrowInvalid:
        raw = column.cast(pa.large_binary()).to_pylist()
        return pa.chunked_array([[value and value.decode(errors="replace") for value in raw]], column.type)


def _survives(column: pa.ChunkedArray, kind: pa.DataType) -> bool:
    plain = _cast(column, _plain(column.type))
    try:
        returned = _cast(_cast(column, kind), plain.type)
    except pa.ArrowException:
        return False
    if pa.types.is_floating(plain.type):
        return np.array_equal(returned.to_numpy(), plain.to_numpy(), equal_nan=True)
    return returned.equals(plain)
