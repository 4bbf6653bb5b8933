"""The output folder, and the order of changes that keeps it true whenever a run is killed.

1. A run holds the lock, and removes the staging folders of earlier runs. Their workers, if any are left, can then
   commit nothing.
2. `_SUCCESS` goes before any part changes, and the manifest is written before any part that it describes.
3. A part is written in staging and renamed into place. The parts that are there are the only record of progress.
4. `_SUCCESS` is written once a listing shows that the parts cover every row once.
"""

import logging
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import pyarrow as pa

from pipeline.corpus.files import is_parquet
from pipeline.corpus.units import Unit, unfinished
from pipeline.durable import sync, write_whole, writing_to
from pipeline.output.manifest import START_AGAIN, Manifest
from pipeline.output.parts import Tally, part_name, unit_of, write_part
from tars_model.errors import InputError, TarsError, listing

# Gives a corpus with no rows a schema that readers can find.
EMPTY_UNIT = Unit(0, 0, 0)
log = logging.getLogger("tars")


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest_path, self.success, self.lock = path / "_manifest.json", path / "_SUCCESS", path / "_lock"
        if path.exists() and not path.is_dir():
            raise InputError(f"The output {path} is a file. Give --output a folder.")

    def units(self) -> list[Unit]:
        names = [entry.name for entry in self.path.iterdir()] if self.path.exists() else []
        return sorted(unit for name in names if (unit := unit_of(name)))

    def finished(self) -> dict[Unit, Tally]:
        """The parts that are whole."""
        tallies = {unit: Tally.read(self.path / part_name(unit)) for unit in self.units()}
        return {unit: tally for unit, tally in tallies.items() if tally and tally.documents == unit.rows > 0}

    def stored_manifest(self, overwrite: bool) -> Manifest | None:
        """The manifest to carry on from, after checking that the folder is ours to write to."""
        entries = [entry for entry in self.path.glob("[!_.]*") if not unit_of(entry.name)]
        foreign = [e.name for e in entries if (any(e.rglob("*.parquet")) if e.is_dir() else is_parquet(e))]
        if foreign:
            raise InputError(
                f"{self.path} holds data that tars did not write ({listing(sorted(foreign), 3)}), which readers would "
                "mix with the scores. Choose another --output, or move that data."
            )
        if overwrite:
            return None
        if self.manifest_path.exists():
            return Manifest.read(self.manifest_path)
        if self.units():
            raise InputError(f"{self.path} has scores but no {self.manifest_path.name}. {START_AGAIN}")
        return None

    @contextmanager
    def open_for_parts(self, manifest: Manifest, keep: Sequence[Unit]) -> Iterator[Path]:
        """Remove every part but `keep`, and give the staging folder for new ones. The caller holds the lock."""
        staging = self.path / f"_staging-{uuid.uuid4().hex}"
        with writing_to(self.path):
            self.success.unlink(missing_ok=True)
            sync(self.path)
            for unit in set(self.units()) - set(keep):
                (self.path / part_name(unit)).unlink()
            self.write_manifest(manifest)
            staging.mkdir()
        try:
            yield staging
        finally:
            self.fence()

    def fence(self) -> None:
        for staging in self.path.glob("_staging-*"):
            # Renamed first, which is atomic: a worker could add a file while the folder is being emptied.
            with writing_to(self.path):
                staging.rename(self.path / f"_discarded-{uuid.uuid4().hex}")
        for discarded in self.path.glob("_discarded-*"):
            shutil.rmtree(discarded, ignore_errors=True)

    def write_manifest(self, manifest: Manifest) -> None:
        with writing_to(self.path):
            write_whole(self.manifest_path, manifest.model_dump_json(indent=1))

    def write_empty_part(self, staging: Path, schema: pa.Schema) -> None:
        with writing_to(self.path):
            write_part(staging, self.path / part_name(EMPTY_UNIT), schema, [])

    def check_no_overlap(self, units: Sequence[Unit]) -> None:
        for before, after in pairwise(sorted(units)):
            if before.file == after.file and after.start < before.stop:
                raise InputError(f"{self.path} has rows twice, in {part_name(before)} and the next. {START_AGAIN}")

    def mark_success(self, wanted: Sequence[int]) -> None:
        units = self.units()
        self.check_no_overlap(units)
        if gaps := unfinished(wanted, units):
            raise TarsError(
                f"{sum(gap.rows for gap in gaps):,} documents have no part in {self.path}. On a cluster, check that "
                "all nodes share this folder. Then run the same command to carry on."
            )
        with writing_to(self.path):
            write_whole(self.success, "")
