"""An output folder, read back a part at a time."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.corpus.units import Unit
from pipeline.output.folder import OutputFolder
from pipeline.output.parts import Footer, is_damage, part_name
from pipeline.storage.durable import reaching
from pipeline.storage.place import Place
from tars_model import Catalog, DecisionRule, InputError
from tars_model.decisions import Decider
from tars_model.errors import first_line
from tars_model.tags import Tags


class StoredOutput:
    def __init__(self, path: Place) -> None:
        folder = OutputFolder(path)
        if (manifest := folder.manifest()) is None:
            cause = (
                "has no _manifest.json, so it is not an output of `tars score`" if path.exists() else "does not exist"
            )
            raise InputError(f"{path} {cause}. Give the folder that was its --output.")
        self.path, self.manifest = path, manifest
        self.records = {record.number: record for record in manifest.inputs}
        self.units = sorted(unit for unit in folder.parts() if unit.rows and unit.file in self.records)
        with reaching(path):
            success = folder.success.entry()
        self.finished = success and datetime.fromtimestamp(success.modified_ns / 1e9, UTC)
        # Parts that are not yet up to date may have labels that the catalog has since lost.
        labels = {label["id"]: label for label in manifest.catalog}
        labels |= {label["id"]: label for old in manifest.earlier for label in old.catalog if label["id"] not in labels}
        rule = DecisionRule(multi_label=manifest.settings["multi_label"], threshold=manifest.settings["threshold"] or 0)
        self.decider = Decider(Catalog(labels.values()), rule)

    def __iter__(self) -> Iterator[tuple[Unit, Tags]]:
        return ((unit, self.tags(unit)) for unit in self.units)

    def tags(self, unit: Unit) -> Tags:
        table, counts = self._read(unit, ["labels", "scores", "status"], ["label", "score", "selected", "status"])
        return Tags.of_documents(table, self.decider) if counts is None else Tags.of_pairs(table, counts, self.decider)

    def ids(self, unit: Unit, rows: list[int]) -> list[object]:
        """`rows` count from the start of the input file."""
        table, counts = self._read(unit, ["id"], ["id"])
        places = np.array(rows) - unit.start
        return table["id"].take(places if counts is None else (np.cumsum(counts) - counts)[places]).to_pylist()

    def _read(self, unit: Unit, documents: list[str], pairs: list[str]) -> tuple[pa.Table, np.ndarray | None]:
        """The columns for the part's layout, and in the pairs layout how many rows each document has."""
        part = self.path / part_name(unit)
        with reaching(part):
            try:
                parquet = pq.ParquetFile(pa.BufferReader(part.read()))
                runs = Footer.of(parquet.metadata).document_rows
                table = parquet.read(pairs if runs else documents, use_threads=False)
            except (OSError, ValueError, LookupError, TypeError) as error:
                if not is_damage(error):
                    raise
                raise InputError(
                    f"{part} is damaged or has just gone ({first_line(error)}). Let any run on this folder finish, "
                    "or run `tars score` again to mend it."
                ) from error
        return table, np.repeat(*np.array(runs).T) if runs else None
