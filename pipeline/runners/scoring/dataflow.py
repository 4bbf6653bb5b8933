"""Builds a scoring run's Ray Data flow: read a pack of units, score it in an actor, and commit its parts."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial

import pyarrow as pa
import ray
import ray.data

from pipeline.inputs.columns import Columns
from pipeline.output.staging import Staging
from pipeline.runners.datasets import pack, rows_of, unpack, work_dataset
from pipeline.runners.scoring.actor_config import ActorConfig
from pipeline.runners.scoring.attempt_stores import AttemptStore
from pipeline.runners.scoring.packs import FileRead, read_packs
from pipeline.runners.scoring.sizing import MOST_UNIT_BYTES
from pipeline.runners.scoring.stages import BatchMaker, PartWriter, Stage, UnitScorer, as_tars_error
from pipeline.runners.scoring.stalls import StallWatch
from pipeline.runners.scoring.work import UnitReport, Unreadable
from pipeline.runners.scoring.worker import ScoringJob
from pipeline.runners.session import on_working_nodes
from tars_model.engines.runtime import OVERFLOW_WARNING
from tars_model.errors import TarsError, first_line

# The most CPU workers before each GPU actor, and after it.
HELPERS_PER_ACTOR = 2
ACTORS_PER_READER = 8
log = logging.getLogger("tars")


def score_units(
    reads: list[list[FileRead]], columns: Columns, job: ScoringJob, config: ActorConfig, most_wait: float
) -> Generator[UnitReport | Unreadable]:
    """Score the units on Ray, and yield a report for each pack after its parts are committed."""
    pool = config.pool
    is_fed = bool(pool.gpus) and config.scorer.classifier("cpu").output_shape(config.encoded) is not None
    units_waiting = (8 if is_fed else 2) * (pool.workers + pool.spare)
    dataset = work_dataset(reads, buffer_bytes=units_waiting * MOST_UNIT_BYTES)
    dataset = dataset.map_batches(
        partial(_read_units, columns=columns, staging=job.staging, attempt_store=job.attempt_store),
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.TaskPoolStrategy(size=-(-(pool.workers + pool.spare) // ACTORS_PER_READER)),
        # The actors hold every core, so a reader that asked for one would never start.
        num_cpus=0,
        # Asking for something that the actors do not keeps Ray from fusing the reader into one of them.
        memory=MOST_UNIT_BYTES,
        label_selector=on_working_nodes(),
    )
    dataset = _on_cpu_helpers(dataset, BatchMaker, job, config) if is_fed else dataset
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
    dataset = _on_cpu_helpers(dataset, PartWriter, job, config) if is_fed else dataset
    watch = StallWatch(UnitScorer.__name__, pool, most_wait)
    has_overflowed = False
    try:
        with closing(rows_of(dataset, while_idle=watch.check)) as reports:
            for report in reports:
                if isinstance(report, TarsError):
                    raise report
                if isinstance(report, UnitReport) and report.has_overflowed and not has_overflowed:
                    has_overflowed = True
                    log.warning(OVERFLOW_WARNING, report.runtime["dtype"])  # a worker's own log is not shown
                watch.reset()
                yield report
    except (ray.exceptions.RayError, TimeoutError) as error:
        raise TarsError(
            f"Ray stopped the run: {first_line(getattr(error, 'cause', None) or error)} "
            "Finished work is kept: run the same command to carry on, with --verbose for Ray's own messages."
        ) from error


def _on_cpu_helpers(
    dataset: ray.data.Dataset, stage: type[Stage], job: ScoringJob, config: ActorConfig
) -> ray.data.Dataset:
    """Add a stage that runs on CPU actors. Ray Data starts more of them while all are busy."""
    most = HELPERS_PER_ACTOR * (config.pool.workers + config.pool.spare)
    return dataset.map_batches(
        stage,
        fn_constructor_args=(job, config),
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=most, max_tasks_in_flight_per_actor=2),
        # They reserve no core, so that a GPU never waits because other work holds them all.
        num_cpus=0,
        memory=8 * MOST_UNIT_BYTES,
        label_selector=on_working_nodes(),
    )


def _read_units(batch: pa.Table, columns: Columns, staging: Staging, attempt_store: AttemptStore) -> Iterator[pa.Table]:
    [reads] = unpack(batch)
    try:
        # A node that does not share the storage must not take that for a fault of the file.
        staging.check_open()
        packs = read_packs(reads, columns)
        tasks = [task for read in reads for task in read.tasks]
        for task in tasks:  # there are never more packs than tasks
            attempts = task.attempts(attempt_store, "reading")
            with attempts.step("reading"):
                work = next(packs, None)
            attempts.end()
            if work is None:
                return
            yield pack(work)
    except Exception as error:
        yield pack(as_tars_error(error))
