"""The Ray Data flow of a scoring run: read a unit, score it in an actor, commit its part.

Errors travel as rows, so that they reach the driver with their message and without Ray's tracebacks.
"""

from __future__ import annotations

import time
import traceback
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import ray
import ray.data

from pipeline.cluster.datasets import pack, unpack, work_dataset
from pipeline.corpus.columns import TEXT, Columns
from pipeline.corpus.files import InputFile
from pipeline.corpus.reader import read_ranges
from pipeline.corpus.units import Unit, group_reads
from pipeline.durable import writing_to
from pipeline.output.parts import Tally, output_rows, output_schema, part_name, write_part
from pipeline.scoring.sizing import MOST_UNIT_BYTES
from pipeline.scoring.worker import WorkerKit
from tars_model.errors import TarsError, first_line

ACTORS_PER_READER = 8
# Ray restarts a dead actor for ever; a unit that kills this many in a row ends the run instead.
MOST_ATTEMPTS = 4


@dataclass(frozen=True)
class UnitReport:
    tally: Tally
    seconds: float
    runtime: dict[str, str]
    actor: str
    node: str
    gpus: tuple[str, ...]


def score_units(
    units: Sequence[Unit], files: Sequence[InputFile], columns: Columns, kit: WorkerKit, layout: str, staging: Path
) -> Generator[UnitReport]:
    """A report for each unit, after its part is committed."""
    pool = kit.pool
    reads = [(files[read[0].file], columns, read) for read in group_reads(units, files)]
    dataset = work_dataset(reads, buffer_bytes=2 * MOST_UNIT_BYTES * pool.workers)
    dataset = dataset.map_batches(
        _read_units,
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.TaskPoolStrategy(size=-(-pool.workers // ACTORS_PER_READER)),
        # The actors hold every core, so a reader that asked for one would never start.
        num_cpus=0,
        # Asking for something that the actors do not keeps Ray from fusing the reader into one of them.
        memory=MOST_UNIT_BYTES,
    )
    dataset = dataset.map_batches(
        UnitScorer,
        fn_constructor_args=(kit, layout, staging),
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=pool.workers, max_tasks_in_flight_per_actor=2),
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
    )
    try:
        for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for report in unpack(batch) if len(batch) else []:
                if isinstance(report, TarsError):
                    raise report
                yield report
    except (ray.exceptions.RayError, TimeoutError) as error:
        raise TarsError(
            f"Ray stopped the run: {first_line(getattr(error, 'cause', None) or error)} "
            "Finished work is kept: run the same command to carry on, with --verbose for Ray's own messages."
        ) from error


def _as_ours(error: Exception) -> TarsError:
    if isinstance(error, TarsError):
        return error
    failure = TarsError(f"A worker failed ({type(error).__name__}: {first_line(error)}). Finished work is kept.")
    failure.add_note("".join(traceback.format_exception(error)))
    return failure


def _read_units(batch: pa.Table) -> Iterator[pa.Table]:
    [(file, columns, units)] = unpack(batch)
    try:
        tables = read_ranges(file, columns.needed, [(unit.start, unit.stop) for unit in units])
        for unit, table in zip(units, tables, strict=True):
            yield pack((unit, file.path, _serialise(columns.documents(table, file, unit.start))))
    except Exception as error:
        yield pack(_as_ours(error))


def _serialise(table: pa.Table) -> pa.Buffer:
    # A pickled slice would bring along the whole of the buffers that it was cut from.
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


class UnitScorer:
    def __init__(self, kit: WorkerKit, layout: str, staging: Path) -> None:
        self.encoded, self.layout, self.staging = kit.encoded, layout, staging
        self.failure: TarsError | None = None
        try:
            self.classifier, self.decider = kit.start()
        except Exception as error:
            self.failure = _as_ours(error)

    def __call__(self, batch: pa.Table) -> pa.Table:
        [work] = unpack(batch)
        if self.failure or isinstance(work, TarsError):
            return pack(self.failure or work)
        unit, source, documents = work
        try:
            return pack(self._score(unit, source, pa.ipc.open_stream(documents).read_all()))
        except Exception as error:
            return pack(_as_ours(error))

    def _score(self, unit: Unit, source: Path, documents: pa.Table) -> UnitReport:
        began, output = time.monotonic(), self.staging.parent
        if not self.staging.is_dir():
            raise TarsError(f"A worker cannot see {output}. On a cluster, it must be on storage that all nodes share.")
        carried = documents.drop_columns(TEXT)

        def pieces() -> Iterator[tuple[pa.Table, Tally]]:
            start = 0
            for scores in self.classifier.stream(documents[TEXT], self.encoded):
                yield output_rows(carried.slice(start, len(scores)), scores, self.decider, self.layout)
                start += len(scores)

        with writing_to(output):
            attempts = self.staging / f"{part_name(unit)}.attempts"
            with attempts.open("a") as file:
                if file.tell() >= MOST_ATTEMPTS:
                    raise TarsError(
                        f"{MOST_ATTEMPTS} workers died on rows {unit.start:,} to {unit.stop - 1:,} of {source}, "
                        "probably for lack of memory. Finished work is kept: run again with fewer --workers."
                    )
                file.write(".")
            schema = output_schema(carried.schema, self.encoded.catalog, self.layout)
            tally = write_part(self.staging, output / part_name(unit), schema, pieces())
            attempts.unlink(missing_ok=True)
        runtime, context = self.classifier.runtime, ray.get_runtime_context()
        return UnitReport(
            tally,
            time.monotonic() - began,
            {"device": runtime.device, "dtype": runtime.dtype},
            str(context.get_actor_id()),
            context.get_node_id(),
            tuple(context.get_accelerator_ids().get("GPU", ())),
        )
