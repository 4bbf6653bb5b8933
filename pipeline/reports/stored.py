"""Read an output folder back, a part at a time."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.output.folder import OutputFolder
from pipeline.output.parts import PART_ERRORS, Footer, Tally, is_damage, open_part, part_name, read_tags
from pipeline.output.units import Unit
from pipeline.storage.errors import reading_from
from pipeline.storage.path import StoragePath
from tars_model import Catalog, DecisionRule, InputError
from tars_model.decisions.decider import Decider, expected_grades, value_column
from tars_model.decisions.layouts import widen
from tars_model.decisions.tags import Tags
from tars_model.errors import first_line

WIDE_CELLS_AT_ONCE = 1 << 23
# A spreadsheet's cell holds 32,767 UTF-16 units, and a character may take two.
MOST_CELL_CHARACTERS = 16_000

# An input file's number, and a row in it.
DocumentKey = tuple[int, int]


class StoredRow(NamedTuple):
    """A document's id and kept columns as a sheet shows them, and the positions of its labels."""

    cells: dict[str, str]
    labels: list[int]


class StoredOutput:
    """An output folder that is opened for reading. Iterating over it gives each part's unit and tags."""

    def __init__(self, path: StoragePath) -> None:
        folder = OutputFolder(path)
        if (manifest := folder.manifest()) is None:
            cause = (
                "has no _manifest.json, so it is not an output of `tars score`" if path.exists() else "does not exist"
            )
            raise InputError(f"{path} {cause}. Give the folder that was its --output.")
        self.path = path
        self.folder = folder
        self.manifest = manifest
        self.records = {record.number: record for record in manifest.inputs}
        self.units = sorted(unit for unit in folder.parts() if unit.rows and unit.file in self.records)
        # The number of documents before each unit, and in all.
        *self.offsets, self.documents = accumulate((unit.rows for unit in self.units), initial=0)
        with reading_from(path):
            success = folder.success.entry()
        self.finished = success and datetime.fromtimestamp(success.modified_ns / 1e9, UTC)
        # Parts that are not yet up to date may have labels that the catalog has since lost.
        labels = {label["id"]: label for label in manifest.catalog}
        lost = [label for old in manifest.earlier for label in old.catalog if label["id"] not in labels]
        is_tree = any("parent" in label for label in manifest.catalog)
        cleared = {"parent": None, "task": manifest.catalog[0].get("task")} if is_tree else {"parent": None}
        labels |= {label["id"]: label | cleared | {"task_type": None, "catch_all": False} for label in lost}
        rule = DecisionRule.from_settings(manifest.settings)
        self.decider = Decider(Catalog.from_records(labels.values()), rule)

    def __iter__(self) -> Iterator[tuple[Unit, Tags]]:
        return ((unit, self.tags(unit)) for unit in self.units)

    @property
    def gap(self) -> str | None:
        """Return a sentence that says why the output is not complete, or None if it is."""
        if not self.finished:
            return f"{self.path} is not complete: it has no _SUCCESS."
        if (summary := self.manifest.summary) and summary.tally.documents != self.documents:
            return (
                f"{self.path} is not complete: its run ended with {summary.tally.documents:,} documents, "
                f"and its parts now hold {self.documents:,}."
            )
        return None

    @property
    def tally(self) -> Tally:
        """Return the counts of the whole output."""
        if self.manifest.summary and not self.gap:
            return self.manifest.summary.tally
        return Tally.of(footer.tally for footer in self.folder.footers(self.units).values())

    @property
    def input_files(self) -> list[StoragePath]:
        """Return where the files that were scored were last seen."""
        return [StoragePath.of(record.location) for record in self.manifest.inputs if record.location]

    def tags(self, unit: Unit) -> Tags:
        """Read a part's scores and decisions."""
        with self._reading(unit) as part:
            return read_tags(*open_part(part), self.decider)

    def tags_with(self, unit: Unit, columns: Sequence[str]) -> tuple[Tags, pa.Table]:
        """Read a part's scores and decisions, and some of its kept columns."""
        with self._reading(unit) as part:
            parquet, footer = open_part(part)
            return read_tags(parquet, footer, self.decider), self._columns(parquet, footer, columns)

    def ids(self, unit: Unit) -> list[str]:
        """Read a part's ids, as a sheet shows them."""
        with self._reading(unit) as part:
            return [_cell(id_) for id_ in self._columns(*open_part(part), ["id"])["id"].to_pylist()]

    def wide_rows(self, unit: Unit) -> Iterator[pa.Table]:
        """Read a part in the wide layout, whatever its own, in pieces of bounded size."""
        with self._reading(unit) as part:
            parquet, footer = open_part(part)
            tags = read_tags(parquet, footer, self.decider)
            carried = self._columns(parquet, footer, self.manifest.carried.names)
            values = [self._values(parquet, tags, task) for task in self.decider.catalog.scales]
        results = self.decider.results(tags.status, tags.scored, tags.chosen, values)
        step = max(1, WIDE_CELLS_AT_ONCE // len(self.decider.catalog))
        for start in range(0, len(results), step):
            wide = widen(results.slice(start, step), self.decider)
            yield pa.table(carried.slice(start, step).columns + wide.columns, carried.column_names + wide.column_names)

    def stored_rows(self, documents: Iterable[DocumentKey]) -> dict[DocumentKey, StoredRow]:
        """Read the id, the kept columns and the labels of some documents."""
        found = {}
        for number, own in groupby(sorted(documents), lambda document: self._unit_number(*document)):
            unit = self.units[number]
            tags, carried = self.tags_with(unit, self.manifest.carried.names)
            rows = [row - unit.start for _, row in own]
            for row, values in zip(rows, carried.take(rows).to_pylist(), strict=True):
                labels = tags.chosen.positions[tags.chosen.rows == row].tolist()
                found[unit.file, unit.start + row] = StoredRow({name: _cell(values[name]) for name in values}, labels)
        return found

    def position_of(self, file: int, row: int) -> int:
        """Return the number of documents before one, in the order of the files."""
        number = self._unit_number(file, row)
        return self.offsets[number] + row - self.units[number].start

    def document_at(self, position: int) -> DocumentKey:
        """Return the document that has so many before it."""
        number = bisect_right(self.offsets, position) - 1
        return self.units[number].file, self.units[number].start + position - self.offsets[number]

    def _unit_number(self, file: int, row: int) -> int:
        return bisect_right(self.units, (file, row), key=lambda unit: unit[:2]) - 1

    def _columns(self, parquet: pq.ParquetFile, footer: Footer, names: Sequence[str]) -> pa.Table:
        """Read some columns, once for each document. A part that is not yet up to date may lack some."""
        stored = set(parquet.schema_arrow.names)
        table = parquet.read([name for name in names if name in stored], use_threads=False)
        if footer.document_rows and table.num_columns:
            return table.take(np.cumsum(footer.rows_per_document) - footer.rows_per_document)
        return table

    def _values(self, parquet: pq.ParquetFile, tags: Tags, task: str | None) -> np.ndarray:
        """Read a scale's expected grades. The layout `pairs` has none, but they follow where it has every score."""
        if self.manifest.settings["layout"] != "pairs" and value_column(task) in parquet.schema_arrow.names:
            return parquet.read([value_column(task)])[0].to_numpy()
        grades = self.decider.catalog.scales[task]
        rows, positions, scores = (column[np.isin(tags.scored.positions, grades)] for column in tags.scored)
        scores_NG = np.full((len(tags), len(grades)), np.nan, np.float32)
        scores_NG[rows, np.searchsorted(grades, positions)] = scores
        return np.where(np.isnan(scores_NG).any(1), np.nan, expected_grades(scores_NG))

    @contextmanager
    def _reading(self, unit: Unit) -> Iterator[StoragePath]:
        """Give a part's path, and explain any sign of damage in reading it."""
        part = self.path / part_name(unit)
        with reading_from(part):
            try:
                yield part
            except PART_ERRORS as error:
                if not is_damage(error):
                    raise
                raise InputError(
                    f"{part} is damaged or has just gone ({first_line(error)}). Let any run on this folder finish, "
                    "or run `tars score` again to mend it."
                ) from error


def _cell(value: object) -> str:
    return "" if value is None else str(value)[:MOST_CELL_CHARACTERS]
