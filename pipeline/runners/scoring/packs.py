"""Reads a run's documents in packs: one unit, or the units of many small files, which are scored together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from pipeline.inputs.base import DescribedInput
from pipeline.inputs.columns import Columns
from pipeline.inputs.memory import serialise
from pipeline.inputs.reader import read_ranges
from pipeline.output.parts import part_name
from pipeline.output.units import Unit
from pipeline.planning.division import group_reads, pack_reads
from pipeline.runners.scoring.attempt_stores import AttemptStore
from pipeline.runners.scoring.failures import AttemptCounter, Failure
from pipeline.runners.scoring.work import Unreadable
from pipeline.storage.path import StoragePath
from pipeline.storage.threads import in_parallel
from tars_model.tables.base import BadFile


@dataclass(frozen=True)
class UnitTask:
    """A unit to score, with its input's name and content fingerprint."""

    unit: Unit
    input: str
    content: str
    # Stored parts that may spare some of the scoring.
    sources: list[StoragePath]
    # Whether its rows may move to another file, as those of a Delta or Iceberg table do.
    may_move: bool = False

    def describe(self, failure: Failure) -> str:
        """Return a sentence that says which row failed, and why."""
        return f"Row {self.unit.start + failure.row:,} of {self.input} failed: {failure.cause.rstrip('.')}."

    def attempts(self, store: AttemptStore, role: str) -> AttemptCounter:
        """Return the counter of tries at one step of this unit."""
        subject = f"rows {self.unit.start:,} to {self.unit.stop - 1:,} of {self.input}"
        return AttemptCounter(store, f"{part_name(self.unit)}-{role}", subject)


class FileRead(NamedTuple):
    """Tasks that are best read in one pass over their file."""

    file: DescribedInput
    tasks: list[UnitTask]


@dataclass(frozen=True)
class Pack:
    """Some tasks with their documents, as they are handed to a worker."""

    tasks: list[UnitTask]
    # The tasks' documents, in the order of the tasks.
    documents: pa.Table

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickle_pack, (self.tasks, serialise(self.documents))

    def spans(self) -> Iterator[tuple[UnitTask, int, int]]:
        """Yield each task with the range of `documents` that belongs to it."""
        start = 0
        for task in self.tasks:
            yield task, start, start + task.unit.rows
            start += task.unit.rows


def _unpickle_pack(tasks: list[UnitTask], documents: pa.Buffer) -> Pack:
    return Pack(tasks, pa.ipc.open_stream(documents).read_all())


def plan_reads(
    tasks: Sequence[UnitTask], files: Mapping[int, DescribedInput], most_rows: Mapping[int, int], workers: int
) -> list[list[FileRead]]:
    """Divide the tasks into lists of reads, one list for each reader."""
    by_unit = {task.unit: task for task in tasks}
    groups = group_reads(list(by_unit), {number: file.table.row_groups for number, file in files.items()})
    return [
        [FileRead(files[group[0].file], [by_unit[unit] for unit in group]) for group in pack]
        for pack in pack_reads(list(groups), most_rows, workers)
    ]


def read_packs(reads: Sequence[FileRead], columns: Columns) -> Iterator[Pack | Unreadable]:
    """Yield the packs of one reader's list, and the problem of any file that cannot be read."""
    if len(reads) == 1:
        yield from _read_file(reads[0], columns)
        return
    by_file = in_parallel(lambda read: next(_read_file(read, columns)), reads)
    yield from (each for each in by_file if isinstance(each, Unreadable))
    if sound := [each for each in by_file if isinstance(each, Pack)]:
        yield Pack([each.tasks[0] for each in sound], pa.concat_tables(each.documents for each in sound))


def _read_file(read: FileRead, columns: Columns) -> Iterator[Pack | Unreadable]:
    file, tasks = read
    try:
        tables = read_ranges(file, columns.needed, [(task.unit.start, task.unit.stop) for task in tasks])
        for task in tasks:
            yield Pack([task], columns.documents(next(tables), file, task.unit.start))
    except BadFile as problem:
        yield Unreadable(tasks[0].unit.file, problem)
