"""The Ray Data flow of a scoring run: read a unit, score it in an actor, commit its part.

Errors travel as rows, so that they reach the driver with their message and without Ray's tracebacks.
"""

from __future__ import annotations

import os
import traceback
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import NoReturn

import pyarrow as pa
import ray
import ray.data

from pipeline.inputs.columns import Columns
from pipeline.inputs.memory import serialise
from pipeline.inputs.reader import read_ranges
from pipeline.output.staging import Staging
from pipeline.runners.datasets import pack, rows_of, unpack, work_dataset
from pipeline.runners.scoring.actor_config import ActorConfig
from pipeline.runners.scoring.attempt_stores import AttemptStore
from pipeline.runners.scoring.sizing import MOST_UNIT_BYTES
from pipeline.runners.scoring.stalls import StallWatch
from pipeline.runners.scoring.work import PlannedRun, UnitReport, Unreadable, WorkerId
from pipeline.runners.scoring.worker import ScoringJob, UnitTask, Worker, grouped_reads
from tars_model.errors import TarsError, first_line
from tars_model.tables.base import BadFile

ACTORS_PER_READER = 8


def score_units(
    tasks: Sequence[UnitTask], run: PlannedRun, job: ScoringJob, config: ActorConfig, most_wait: float
) -> Generator[UnitReport | Unreadable]:
    """A report for each unit, after its part is committed."""
    pool = config.pool
    reads = grouped_reads(tasks, run.files)
    dataset = work_dataset(reads, buffer_bytes=2 * MOST_UNIT_BYTES * (pool.workers + pool.spare))
    dataset = dataset.map_batches(
        partial(_read_units, columns=run.columns, staging=job.staging, attempt_store=job.attempt_store),
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.TaskPoolStrategy(size=-(-(pool.workers + pool.spare) // ACTORS_PER_READER)),
        # The actors hold every core, so a reader that asked for one would never start.
        num_cpus=0,
        # Asking for something that the actors do not keeps Ray from fusing the reader into one of them.
        memory=MOST_UNIT_BYTES,
    )
    dataset = dataset.map_batches(
        UnitScorer,
        fn_constructor_args=(job, config),
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(
            min_size=pool.workers, max_size=pool.workers + pool.spare, max_tasks_in_flight_per_actor=2
        ),
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
    )
    watch = StallWatch(UnitScorer.__name__, pool, most_wait)
    try:
        with closing(rows_of(dataset, while_idle=watch.check)) as reports:
            for report in reports:
                if isinstance(report, TarsError):
                    raise report
                watch.reset()
                yield report
    except (ray.exceptions.RayError, TimeoutError) as error:
        raise TarsError(
            f"Ray stopped the run: {first_line(getattr(error, 'cause', None) or error)} "
            "Finished work is kept: run the same command to carry on, with --verbose for Ray's own messages."
        ) from error


def _as_tars_error(error: Exception) -> TarsError:
    if isinstance(error, TarsError):
        return error
    failure = TarsError(f"A worker failed ({type(error).__name__}: {first_line(error)}). Finished work is kept.")
    failure.add_note("".join(traceback.format_exception(error)))
    return failure


def _read_units(batch: pa.Table, columns: Columns, staging: Staging, attempt_store: AttemptStore) -> Iterator[pa.Table]:
    [(file, tasks)] = unpack(batch)
    try:
        # A node that does not share the storage must not take that for a fault of the file.
        staging.check_open()
        tables = read_ranges(file, columns.needed, [(task.unit.start, task.unit.stop) for task in tasks])
        for task in tasks:
            attempts = task.attempts(attempt_store, "reading")
            with attempts.step("reading"):
                work = pack((task, serialise(columns.documents(next(tables), file, task.unit.start))))
            attempts.end()
            yield work
    except BadFile as error:
        yield pack(Unreadable(tasks[0].unit.file, error))
    except Exception as error:
        yield pack(_as_tars_error(error))


def _this_actor() -> WorkerId:
    context = ray.get_runtime_context()
    gpus = context.get_accelerator_ids().get("GPU", ())
    return WorkerId(str(context.get_actor_id()), context.get_node_id(), tuple(gpus))


def _end_process(cause: str) -> NoReturn:
    """Ray then starts another, and gives it the same unit."""
    os._exit(1)


class UnitScorer:
    def __init__(self, job: ScoringJob, config: ActorConfig) -> None:
        self.failure: TarsError | None = None
        try:
            self.worker = Worker(job, config.start(), _this_actor(), _end_process)
        except Exception as error:
            self.failure = _as_tars_error(error)

    def __call__(self, batch: pa.Table) -> pa.Table:
        [work] = unpack(batch)
        if self.failure or isinstance(work, TarsError | Unreadable):
            return pack(self.failure or work)
        task, documents = work
        try:
            return pack(self.worker.commit(task, pa.ipc.open_stream(documents).read_all()))
        except Exception as error:
            return pack(_as_tars_error(error))
