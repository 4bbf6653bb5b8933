"""Read an output folder back, a part at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.output.folder import OutputFolder
from pipeline.output.parts import PART_ERRORS, Footer, Tally, is_damage, open_part, part_name, read_tags
from pipeline.output.units import Unit
from pipeline.storage.errors import reading_from
from pipeline.storage.path import StoragePath
from tars_model import Catalog, DecisionRule, InputError
from tars_model.decisions.decider import Decider
from tars_model.decisions.layouts import widen
from tars_model.decisions.tags import Tags
from tars_model.errors import first_line

WIDE_CELLS_AT_ONCE = 1 << 23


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
        self.documents = sum(unit.rows for unit in self.units)
        with reading_from(path):
            success = folder.success.entry()
        self.finished = success and datetime.fromtimestamp(success.modified_ns / 1e9, UTC)
        # Parts that are not yet up to date may have labels that the catalog has since lost.
        labels = {label["id"]: label for label in manifest.catalog}
        lost = [label for old in manifest.earlier for label in old.catalog if label["id"] not in labels]
        is_tree = any("parent" in label for label in manifest.catalog)
        cleared = {"parent": None, "task": manifest.catalog[0].get("task")} if is_tree else {"parent": None}
        labels |= {label["id"]: label | cleared for label in lost}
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

    def wide_rows(self, unit: Unit) -> Iterator[pa.Table]:
        """Read a part in the wide layout, whatever its own, in pieces of bounded size."""
        with self._reading(unit) as part:
            parquet, footer = open_part(part)
            tags = read_tags(parquet, footer, self.decider)
            carried = self._carried(parquet, footer)
        results = self.decider.results(tags.status, tags.scored, tags.chosen)
        step = max(1, WIDE_CELLS_AT_ONCE // len(self.decider.catalog))
        for start in range(0, len(results), step):
            wide = widen(results.slice(start, step), self.decider)
            yield pa.table(carried.slice(start, step).columns + wide.columns, carried.column_names + wide.column_names)

    def carried(self, unit: Unit, rows: list[int]) -> list[dict[str, object]]:
        """Read the id and the kept columns of some documents. `rows` count from the start of the input file."""
        with self._reading(unit) as part:
            return self._carried(*open_part(part)).take(np.array(rows) - unit.start).to_pylist()

    def _carried(self, parquet: pq.ParquetFile, footer: Footer) -> pa.Table:
        """Read the id and the kept columns, once for each document. A part that is not yet up to date may lack some."""
        stored = set(parquet.schema_arrow.names)
        table = parquet.read([name for name in self.manifest.carried.names if name in stored])
        if footer.document_rows:
            return table.take(np.cumsum(footer.rows_per_document) - footer.rows_per_document)
        return table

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
