"""The one cache of `adapt`, under `--storage`. It holds vectors, scores and models, and never a text.

An entry's name is the hash of the whole request that made it, so a changed request can never find a stale entry.
"""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.commands.model_run import default_storage
from pipeline.models.scorer import Scorer
from pipeline.progress import Progress
from pipeline.runners.placement import Placement
from pipeline.runners.scoring.in_memory import Job, run_job
from pipeline.storage.errors import cleaning_up, reading_from, writing_to
from pipeline.storage.path import Entry, StoragePath
from tars_model.cache import IN_USE_SECONDS, CacheEntry, entries_to_drop
from tars_model.fingerprints import fingerprint_json

VECTORS = "vectors"
TEACHER_SCORES = "teacher-scores"
TEACHER_REPLIES = "teacher-answers"
STUDENTS = "students"
SECTIONS = (VECTORS, TEACHER_SCORES, TEACHER_REPLIES, STUDENTS)
MOST_SECTION_BYTES = 2 << 30
# Only entries with such a name are ever deleted. The last form is a training run's folder of checkpoints.
_OUR_NAME = re.compile(r"[0-9a-f]{16}|[0-9a-f]{32}(\.parquet|\.json|\.safetensors)?|[0-9a-f]{16}-[0-9a-f]{8}")
# The folder for the runs that make one model, and a file of texts that one of them trains on.
_RUNS_NAME = re.compile(r".+-[0-9a-f]{8}")
_TRAINING_TEXTS = re.compile(r"(/[0-9a-f]{16,32})+/(train|validation)/[^/]+\.parquet")


@dataclass(frozen=True)
class Cache:
    """A cache keeps each kind of result in a section of its own, which has its own bound."""

    storage: StoragePath

    def place(self, section: str, request: object, suffix: str = "") -> StoragePath:
        """Return where the result of this request is kept, and count it as used now."""
        place = self.storage / section / f"{fingerprint_json(request)}{suffix}"
        if place.is_local:
            with suppress(OSError):
                os.utime(place.path)
        return place

    def run(
        self, section: str, request: object, scorer: Scorer, job: Job, pieces: Sequence[pa.Table], placement: Placement
    ) -> pa.Table:
        """Return the job's results for all pieces. Each is kept as it arrives, so a stopped run carries on."""
        files = [self.place(section, [request, piece.to_pydict()], ".parquet") for piece in pieces]
        # `score --adapt` has a storage of its own, and still finds what `discover` left in the default one.
        tables = [_read_table(file, default_storage() / section / file.name) for file in files]
        missing = [number for number, table in enumerate(tables) if table is None]
        with Progress("texts", sum(len(pieces[number]) for number in missing)) as progress:
            for number, results in run_job(scorer, job, [pieces[number] for number in missing], placement):
                _write_table(files[missing[number]], results)
                tables[missing[number]] = _read_table(files[missing[number]])
                progress.advance(len(results))
        return pa.concat_tables(tables)

    def trim(self) -> None:
        """Bring each section within its bound, and delete any texts that were left in the storage."""
        with cleaning_up(self.storage):
            # Format 1 kept the teacher's scores in folders, together with the sampled texts.
            for entry in own_entries(self.storage / TEACHER_SCORES):
                if entry.is_folder:
                    entry.location.delete_folder()
            for section in SECTIONS:
                trim_folder(self.storage / section)
            for entry in self.storage.entries():
                if entry.is_folder and _RUNS_NAME.fullmatch(entry.location.name):
                    _drop_abandoned_texts(entry.location)

    def clear(self) -> None:
        """Delete all that tars put in the storage, which must be one run's own, and then any empty folders."""
        with cleaning_up(self.storage):
            for folder in [*(self.storage / section for section in SECTIONS), self.storage]:
                for entry in own_entries(folder):
                    _delete(entry)
                if not folder.entries():
                    folder.delete_folder()


def own_entries(folder: StoragePath) -> list[Entry]:
    """Return the folder's entries that are named after a hash, as tars names them."""
    entries = [entry for entry in folder.entries() if _OUR_NAME.fullmatch(entry.location.name)]
    # A folder among the vectors is a store that the user filled with --vectors.
    return [entry for entry in entries if not (entry.is_folder and folder.name == VECTORS)]


def trim_folder(folder: StoragePath) -> None:
    """Delete the folder's least recently used entries, until the rest fit the bound."""
    entries = []
    for entry in own_entries(folder):
        files = [entry, *entry.location.entries(recursive=True)] if entry.is_folder else [entry]
        last_used = max(file.modified_ns for file in files) / 1e9
        entries.append(CacheEntry(entry, sum(file.size for file in files), last_used))
    for entry in entries_to_drop(entries, MOST_SECTION_BYTES):
        _delete(entry)


def _delete(entry: Entry) -> None:
    """Delete a file, or a folder with all that it holds."""
    if entry.is_folder:
        entry.location.delete_folder()
    else:
        entry.location.delete()


def _drop_abandoned_texts(runs: StoragePath) -> None:
    """Delete the texts of a training that was killed. Its checkpoints stay, and a rerun writes the texts again."""
    files = [entry for entry in runs.entries(recursive=True) if not entry.is_folder]
    if all(time.time() - file.modified_ns / 1e9 > IN_USE_SECONDS for file in files):
        for file in files:
            if _TRAINING_TEXTS.fullmatch(file.location.path.removeprefix(runs.path)):
                file.location.delete()


def _read_table(*places: StoragePath) -> pa.Table | None:
    """Return the table in the first of these files that exists."""
    for file in places:
        with reading_from(file):
            if file.exists():
                return pq.read_table(pa.BufferReader(file.read()))
    return None


def _write_table(file: StoragePath, table: pa.Table) -> None:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, use_dictionary=False)
    with writing_to(file):
        file.parent.make()
        with file.whole() as partial:
            partial.write(sink.getvalue())
