"""The output folder, and the order of changes that keeps it true whenever a run is killed.

1. A run holds the lock, and closes the staging folders of earlier runs. Their workers, if any are left, can then
   commit nothing.
2. `_SUCCESS` goes before any part changes, and the manifest is written before any part that it describes.
3. A part is written in staging and moved into place, over the outdated one for the same rows if there is one. The parts
   that are there are the only record of progress.
4. `_SUCCESS` is written once a listing shows that the parts cover every row once.
"""

import uuid
from collections.abc import Iterable, Mapping, Sequence

from pipeline.output.manifest import START_AGAIN, Manifest, check_no_overlap
from pipeline.output.parts import Footer, part_name, unit_of
from pipeline.output.staging import PREFIX, Staging
from pipeline.output.units import Unit, unfinished
from pipeline.storage.errors import cleaning_up, reading_from, writing_to
from pipeline.storage.path import Entry, StoragePath, is_hidden
from pipeline.storage.threads import in_parallel
from tars_model.errors import InputError, TarsError, listing
from tars_model.fingerprints import fingerprint_json
from tars_model.tables.parquet_tables import PARQUET_MAGIC, PARQUET_SUFFIXES
from tars_model.tables.text_files import suffix_of

Parts = dict[Unit, Entry]


class OutputFolder:
    def __init__(self, path: StoragePath) -> None:
        self.path = path
        self.manifest_path = path / "_manifest.json"
        self.success = path / "_SUCCESS"
        self.lock = path / "_lock"
        self.replaced = path / "_replaced"
        with reading_from(path):
            entry = path.entry()
        if entry and not entry.is_folder:
            raise InputError(f"The output {path} is a file. Give --output a folder.")

    def parts(self) -> Parts:
        return {unit: entry for entry in self._entries() if (unit := unit_of(entry.location.name))}

    def footers(self, units: Iterable[Unit]) -> dict[Unit, Footer]:
        """Of the parts that are whole."""
        units = sorted(units)
        with reading_from(self.path):
            footers = in_parallel(Footer.read, [self.path / part_name(unit) for unit in units])
        return {unit: f for unit, f in zip(units, footers, strict=True) if f and f.tally.documents == unit.rows > 0}

    def manifest(self) -> Manifest | None:
        with reading_from(self.path):
            return Manifest.read(self.manifest_path) if self.manifest_path.exists() else None

    def stored_manifest(self, overwrite: bool) -> Manifest | None:
        """The manifest that describes the rows here, after checking that the folder is ours to write to."""
        entries = self._entries()
        units = [unit for entry in entries if (unit := unit_of(entry.location.name))]
        with reading_from(self.path):
            foreign = [entry.location.name for entry in entries if _is_foreign(entry)]
        if foreign:
            raise InputError(
                f"{self.path} holds data that tars did not write ({listing(foreign, 3)}), which readers would "
                "mix with the scores. Choose another --output, or move that data."
            )
        manifest = None if overwrite else self.manifest()
        if units and not overwrite and not manifest:
            raise InputError(f"{self.path} has scores but no {self.manifest_path.name}. {START_AGAIN}")
        return manifest

    def fence(self) -> None:
        for entry in self._entries():
            if entry.location.name.startswith(PREFIX):
                Staging(entry.location).close()

    def begin(
        self, staging: Staging, manifest: Manifest, discarded: Iterable[Unit], set_aside: Sequence[Unit] = ()
    ) -> None:
        """The caller holds the lock. Some of the discarded parts may be `set_aside`, for their scores."""
        with writing_to(self.path):
            staging.check_open()
            self.success.delete()
            if set_aside:
                self.replaced.make()
                in_parallel(self._set_aside, set_aside)
        self.discard(staging, discarded)
        self.write_manifest(staging, manifest)

    def _set_aside(self, unit: Unit) -> None:
        # Under another suffix, so that a reader of `**/*.parquet` does not see its rows.
        (self.path / part_name(unit)).move_to(self.replaced / f"{uuid.uuid4().hex}.part")

    def replaced_parts(self) -> list[StoragePath]:
        with reading_from(self.replaced):
            return [entry.location for entry in self.replaced.entries()]

    def drop_replaced(self) -> None:
        with cleaning_up(self.replaced):
            self.replaced.delete_folder()

    def discard(self, staging: Staging, units: Iterable[Unit]) -> None:
        with writing_to(self.path):
            staging.check_open()
            in_parallel(StoragePath.delete, [self.path / part_name(unit) for unit in units])

    def write_manifest(self, staging: Staging, manifest: Manifest) -> None:
        staging.commit(self.manifest_path.name, manifest.model_dump_json(indent=1).encode())

    def check_complete(self, parts: Parts, wanted: Mapping[int, int]) -> None:
        check_no_overlap(parts, self.path)
        if gaps := unfinished(wanted, parts):
            raise TarsError(
                f"{sum(gap.rows for gap in gaps):,} documents have no part in {self.path}. On a cluster, check that "
                "all nodes share this folder. Then run the same command to carry on."
            )

    def _entries(self) -> list[Entry]:
        with reading_from(self.path):
            return self.path.entries()


def fingerprint_parts(parts: Parts) -> str:
    return fingerprint_json(sorted([*unit, entry.size, entry.modified_ns] for unit, entry in parts.items()))


def _is_foreign(entry: Entry) -> bool:
    if is_hidden(entry.location.name) or unit_of(entry.location.name):
        return False
    if entry.is_folder:
        return any(inner.location.name.endswith(PARQUET_SUFFIXES) for inner in entry.location.entries(recursive=True))
    return suffix_of(entry.location.name) in PARQUET_SUFFIXES or entry.location.read(4) == PARQUET_MAGIC
