"""Reads the column that `--candidates-column` names, which has the ids of the labels to score for each row."""

from functools import cached_property
from typing import Any

import pyarrow as pa

from pipeline.inputs.base import DescribedInput
from pipeline.inputs.label_cells import LabelColumn, Spellings
from pipeline.inputs.memory import describe_table
from pipeline.inputs.reader import read_batches
from tars_model import Catalog
from tars_model.catalog.row_labels import ID_LISTS, RowLabels


class CandidateColumn:
    """A candidate column lists, for each row, some of a catalog's labels."""

    def __init__(self, name: str, catalog: Catalog) -> None:
        self.name = name
        self.catalog = catalog

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.catalog, (), loose=False)

    def _column_of(self, file: DescribedInput) -> LabelColumn:
        return LabelColumn(file, self.name, self._spellings, is_multi_label=True, option="--candidates-column")

    def id_lists(self, file: DescribedInput, table: pa.Table) -> pa.Array:
        """Return the ids for some of the file's rows. A list may also be written in one cell, as in a CSV file."""
        return pa.array(self._column_of(file).ids_in(table), ID_LISTS)

    def check(self, file: DescribedInput) -> None:
        """Refuse an unknown id before any work, with its row."""
        self._column_of(file)
        for first, table in read_batches(file, [self.name]):
            RowLabels(self.id_lists(file, table), self.catalog, f"The column {self.name!r} of {file}", first)

    def of_table(self, table: Any, name: str) -> pa.ChunkedArray:
        """Return the ids for every row of a table in memory."""
        file = describe_table(table, [self.name], name)
        self._column_of(file)
        return pa.chunked_array([self.id_lists(file, batch) for _, batch in read_batches(file, [self.name])], ID_LISTS)
