"""Runs Ray Train from the driver, which alone talks to the terminal and to MLflow."""

from __future__ import annotations

import json
import logging
import os
import threading
from collections.abc import Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.cluster.pools import Pool, cluster_limits, live_nodes, training_pool
from pipeline.cluster.session import has_cluster, ray_session
from pipeline.progress import Progress, counted
from pipeline.settings.training import TrainingSettings
from pipeline.storage.durable import tidying, writing_to
from pipeline.storage.place import Place
from pipeline.tracking.training_log import TrainingLog
from pipeline.training.assignment import ANSWERS_FILE, MODEL_FOLDER, PROGRESS_FILE, Assignment, Diverged, carry_out
from pipeline.training.checkpoints import Checkpoints
from tars_model.catalog.lookalikes import warn_of_lookalikes
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.engines.runtime import Runtime, usable_cores
from tars_model.errors import TarsError, first_line
from tars_model.tokens.tokeniser import Tokeniser
from tars_model.training.examples import LabelSpace
from tars_model.training.recipe import Recipe

WORKER_RESTARTS = 3
# Each try to start the workers waits a minute for resources, which an autoscaler may still be adding.
TRIES_TO_START = 30
COLLECTIVE_SECONDS = 1800

log = logging.getLogger("tars")


@dataclass(frozen=True)
class Examples:
    tables: Iterable[pa.Table]
    rows: int


@dataclass(frozen=True, kw_only=True)
class Course:
    """What to train, and on what."""

    base: Checkpoint
    space: LabelSpace
    recipe: Recipe
    train: Examples
    validation: Examples
    patience: int = 3


@dataclass(frozen=True, kw_only=True)
class Outcome:
    model: Path
    steps: int
    resumed_from: int
    validation: dict[str, float]
    nodes: list[str]
    answers: pa.Table


def check_trainable(base: Checkpoint, space: LabelSpace, architecture: str, settings: TrainingSettings) -> None:
    """What can be refused before Ray starts."""
    if not has_cluster() and Runtime.choose(settings.device).device == "cpu":
        here = {"CPU": usable_cores()}
        training_pool([here], here, settings.workers, "cpu")
    tokens = Tokeniser.load(base).encode_labels(space.wordings, in_pairs=architecture == "pair")
    for dataset, catalog in enumerate(space.catalogs):
        warn_of_lookalikes(base.name, catalog, tokens.take(space.of_dataset(dataset)).as_tuples())


def train(course: Course, settings: TrainingSettings, place: Place, run: TrainingLog, scratch: Path) -> Outcome:
    """Carries on from the last checkpoint in `place`, if there is one. The model is left in `scratch`."""
    checkpoints, final, resumed_from = Checkpoints(place / "checkpoints"), scratch / "final", None
    final.mkdir()
    # A run that failed while it saved or logged its model needs no workers.
    if not checkpoints.restore(final, final_only=True):
        with ray_session():
            resumed_from = _run_workers(course, settings, place, checkpoints, run, scratch)
        if not checkpoints.restore(final, final_only=True):
            raise TarsError(f"The trained model is not in {checkpoints.folder}. Check that all nodes share --storage.")
    progress = json.loads((final / PROGRESS_FILE).read_text())
    return Outcome(
        model=final / MODEL_FOLDER,
        steps=progress["step"],
        resumed_from=progress["step"] if resumed_from is None else resumed_from,
        validation=progress["best"],
        nodes=progress["nodes"],
        answers=pq.read_table(final / ANSWERS_FILE),
    )


def _run_workers(
    course: Course, settings: TrainingSettings, place: Place, checkpoints: Checkpoints, run: TrainingLog, scratch: Path
) -> int | None:
    """Gives the step that they first started from."""
    import ray

    from pipeline.cluster.local_training import brisk_controller
    from pipeline.cluster.shipping import ShippedModel

    recipe = course.recipe
    pool = training_pool(live_nodes(), cluster_limits(), settings.workers, settings.device, recipe.batch_size)
    log.info(
        "Training a %s model from %s on %s%s: %s, %s, on %s.",
        recipe.architecture,
        course.base.name,
        counted(course.train.rows, "example"),
        f" ({course.validation.rows:,} more to validate)" if course.validation.rows else "",
        counted(recipe.epochs, "epoch"),
        counted(recipe.steps, "step"),
        pool,
    )
    if shortfall := pool.shortfall(live_nodes()):
        log.warning("%s Waiting up to %s minutes for nodes to join.", shortfall, TRIES_TO_START)
    events = _event_queue()
    assignment = Assignment(
        base=ShippedModel.send(course.base),
        space=course.space,
        recipe=recipe,
        pool=pool,
        dtype=settings.dtype,
        validates=course.validation.rows > 0,
        patience=course.patience,
        storage=place,
        checkpoints=checkpoints,
        checkpoint_steps=settings.checkpoint_steps,
        events=events,
    )
    try:
        with brisk_controller():
            fitting = _in_background(_trainer(course, assignment, scratch).fit)
            resumed_from = _follow(fitting, events, recipe.steps, run)
            failure = fitting.result().return_value
    except (ray.train.TrainingFailedError, ray.exceptions.RayError) as error:
        raise _explain(error, pool) from error
    finally:
        with suppress(ray.exceptions.RayError):
            events.shutdown(force=True)
    if isinstance(failure, Diverged):
        with tidying(place):
            place.delete_folder()  # a rerun must not carry on toward the same end
    if failure:
        raise failure
    return resumed_from


def _explain(error: Exception, pool: Pool) -> TarsError:
    failures = list(getattr(error, "worker_failures", {}).values())
    if ours := [failure for failure in failures if isinstance(failure, TarsError)]:
        return ours[0]
    if shortfall := pool.shortfall(live_nodes()):
        return TarsError(f"{shortfall} No more nodes came. Add some, or change --workers or --device.")
    return TarsError(
        f"Training failed: {first_line(failures[0] if failures else error)} On a cluster, check that all nodes "
        "share --storage. Checkpoints are kept: run the same command to carry on, with --verbose for more."
    )


def _event_queue() -> Any:
    import ray
    from ray.util.queue import Queue

    # Beside the driver, so that it outlives any worker's node.
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    return Queue(actor_options={"num_cpus": 0, "label_selector": here})


def _trainer(course: Course, assignment: Assignment, scratch: Path) -> Any:
    import ray.data
    from ray.train import DataConfig, ScalingConfig
    from ray.train.torch import TorchConfig, TorchTrainer
    from ray.train.v2.api.config import FailureConfig, RunConfig

    from pipeline.cluster.local_training import FileRendezvous, is_on_loopback, loopback_variables
    from pipeline.training import feed

    recipe, pool, place = course.recipe, assignment.pool, assignment.storage
    datasets: dict[str, Any] = {}
    for name, examples, epochs in [("train", course.train, recipe.epochs), ("validation", course.validation, 1)]:
        if examples.rows:
            with writing_to(place):
                shards = feed.write_shards(examples.tables, examples.rows, recipe.seed, place / name)
            datasets[name] = feed.stream(shards, epochs, recipe.seed)
    limits = ray.data.ExecutionResources.for_limits(object_store_memory=feed.BUFFER_BYTES)
    # By default idle threads spin for so long that training crawls when anything else wants a core.
    variables = {"GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "10000")}
    torch_config = TorchConfig
    if is_on_loopback():
        torch_config, variables = FileRendezvous, variables | loopback_variables()
    # Its annotations are those of the older Train API, which the same name stands for.
    trainer: Any = TorchTrainer
    return trainer(
        carry_out,
        train_loop_config={"assignment": assignment},
        torch_config=torch_config(backend="nccl" if pool.gpus else "gloo", timeout_s=COLLECTIVE_SECONDS),
        scaling_config=ScalingConfig(
            num_workers=pool.workers,
            use_gpu=bool(pool.gpus),
            resources_per_worker={"GPU": pool.gpus} if pool.gpus else {"CPU": pool.cpus},
        ),
        datasets=datasets,
        dataset_config=DataConfig([], ray.data.ExecutionOptions(limits, preserve_order=True)),
        run_config=RunConfig(
            name="ray-train",
            storage_path=str(scratch),  # for its bookkeeping alone
            worker_runtime_env={"env_vars": variables},
            failure_config=FailureConfig(max_failures=WORKER_RESTARTS, controller_failure_limit=TRIES_TO_START),
        ),
    )


def _in_background(work: Any) -> Future[Any]:
    """On the main thread, `fit` would take over Ctrl-C and exit with 0."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _follow(fitting: Future[Any], events: Any, steps: int, run: TrainingLog) -> int | None:
    """Shows and logs the workers' events until they are done. Gives the step that they first started from."""
    first_start = None
    with Progress("steps", steps) as progress:
        while True:
            is_last_round = bool(wait([fitting], timeout=0.5).done)
            for event in events.get_nowait_batch(events.size()):
                if "started" in event:
                    if first_start is not None:
                        log.warning("A worker was lost. Carrying on from step %s.", f"{event['step']:,}")
                    elif event["step"]:
                        log.info("Carrying on from the checkpoint at step %s.", f"{event['step']:,}")
                    first_start = event["step"] if first_start is None else first_start
                    progress.restart(event["step"])
                    continue
                run.add(event["step"], event["metrics"], steps)
                if "seconds" in event:
                    progress.advance(1, event["seconds"], f", loss {event['metrics']['loss']:.3f}")
                else:
                    log.info(
                        "Step %s: validation score %.3f.", f"{event['step']:,}", event["metrics"]["validation_score"]
                    )
            run.flush(now=is_last_round)
            if is_last_round:
                return first_start
