"""The output folder, and the order of changes that keeps it true whenever a run is killed.

1. A run holds the lock, and closes the staging folders of earlier runs. Their workers, if any are left, can then
   commit nothing.
2. `_SUCCESS` goes before any part changes, and the manifest is written before any part that it describes.
3. A part is written in staging and moved into place, over the outdated one for the same rows if there is one. The parts
   that are there are the only record of progress.
4. `_SUCCESS` is written once a listing shows that the parts cover every row once.
"""

from collections.abc import Iterable, Mapping, Sequence

from pipeline.output.manifest import START_AGAIN, Manifest, check_no_overlap
from pipeline.output.parts import Footer, part_name, unit_of
from pipeline.output.staging import PREFIX, Staging
from pipeline.output.units import Unit, unfinished
from pipeline.storage.errors import cleaning_up, reading_from, writing_to
from pipeline.storage.path import Entry, StoragePath, is_hidden, is_unique_name, unique_name
from pipeline.storage.threads import in_parallel
from tars_model.errors import InputError, TarsError, listing
from tars_model.fingerprints import fingerprint_json
from tars_model.tables.parquet_tables import PARQUET_MAGIC, PARQUET_SUFFIXES
from tars_model.tables.text_files import suffix_of

Parts = dict[Unit, Entry]


class OutputFolder:
    """The folder that `tars score` writes: its parts, its manifest and its markers."""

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
        """List the parts, by the rows that each holds."""
        return {unit: entry for entry in self._entries() if (unit := unit_of(entry.location.name))}

    def footers(self, units: Iterable[Unit]) -> dict[Unit, Footer]:
        """Read the footers of some parts, leaving out those that are damaged."""
        units = sorted(units)
        with reading_from(self.path):
            footers = in_parallel(Footer.read, [self.path / part_name(unit) for unit in units])
        return {unit: f for unit, f in zip(units, footers, strict=True) if f and f.tally.documents == unit.rows > 0}

    def manifest(self) -> Manifest | None:
        """Read the manifest, if there is one."""
        with reading_from(self.path):
            return Manifest.read(self.manifest_path) if self.manifest_path.exists() else None

    def stored_manifest(self, overwrite: bool) -> Manifest | None:
        """Return the manifest that describes the rows here, after checking that the folder is ours to write to."""
        entries = self._entries()
        has_parts = any(unit_of(entry.location.name) for entry in entries)
        with reading_from(self.path):
            foreign = [entry.location.name for entry in entries if self._is_foreign(entry, has_parts)]
        if foreign:
            raise InputError(
                f"{self.path} holds data that tars did not write ({listing(foreign, 3)}), which would be replaced, "
                "or mixed with the scores. Choose another --output, or move that data."
            )
        manifest = None if overwrite else self.manifest()
        if has_parts and not overwrite and not manifest:
            raise InputError(f"{self.path} has scores but no {self.manifest_path.name}. {START_AGAIN}")
        return manifest

    def _is_foreign(self, entry: Entry, has_parts: bool) -> bool:
        """Return whether someone else's file is in the way: it has a name that a run writes, or is Parquet."""
        file = entry.location
        if file == self.manifest_path:  # beside parts, it is ours however damaged it is
            return entry.is_folder or not (has_parts or b'"catalog_fingerprint"' in file.read())
        if file == self.success:
            return entry.is_folder or entry.size > 0
        if is_hidden(file.name) or unit_of(file.name):
            return False
        if entry.is_folder:
            return any(inner.location.name.endswith(PARQUET_SUFFIXES) for inner in file.entries(recursive=True))
        return suffix_of(file.name) in PARQUET_SUFFIXES or file.read(4) == PARQUET_MAGIC

    def fence(self) -> None:
        """Close the staging folders of earlier runs."""
        for entry in self._entries():
            if is_unique_name(entry.location.name, prefix=PREFIX):
                Staging(entry.location).close()

    def begin(
        self, staging: Staging, manifest: Manifest, discarded: Iterable[Unit], set_aside: Sequence[Unit] = ()
    ) -> None:
        """Start to change the folder: remove `_SUCCESS` and the discarded parts, and write the manifest.

        The caller holds the lock. Some of the discarded parts may be `set_aside`, so that their scores can be reused.
        """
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
        (self.path / part_name(unit)).move_to(self.replaced / unique_name(suffix=".part"))

    def replaced_parts(self) -> list[StoragePath]:
        """Return the parts that were set aside."""
        with reading_from(self.replaced):
            return [e.location for e in self.replaced.entries() if is_unique_name(e.location.name, suffix=".part")]

    def drop_replaced(self) -> None:
        """Delete the parts that were set aside, and their folder unless it holds other files."""
        with cleaning_up(self.replaced):
            names = [entry.location.name for entry in self.replaced.entries()]
            ours = [self.replaced / name for name in names if is_unique_name(name, suffix=".part")]
            if len(ours) == len(names):
                self.replaced.delete_folder()
            else:
                in_parallel(StoragePath.delete, ours)

    def discard(self, staging: Staging, units: Iterable[Unit]) -> None:
        """Delete some parts."""
        with writing_to(self.path):
            staging.check_open()
            in_parallel(StoragePath.delete, [self.path / part_name(unit) for unit in units])

    def write_manifest(self, staging: Staging, manifest: Manifest) -> None:
        """Replace the manifest in one step."""
        staging.commit(self.manifest_path.name, manifest.model_dump_json(indent=1).encode())

    def check_complete(self, parts: Parts, wanted: Mapping[int, int]) -> None:
        """Raise unless the parts hold each of the `wanted` rows of each file exactly once."""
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
    """Return a hash of the parts' names, sizes and times."""
    return fingerprint_json(sorted([*unit, entry.size, entry.modified_ns] for unit, entry in parts.items()))
