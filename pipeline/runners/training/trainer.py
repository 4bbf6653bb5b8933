"""Runs Ray Train from the driver, which alone talks to the terminal and to MLflow."""

from __future__ import annotations

import json
import logging
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.environment import environment
from pipeline.messages import counted
from pipeline.progress import Progress
from pipeline.runners.pools import Pool, cluster_limits, live_nodes, training_pool
from pipeline.runners.ray_internals import file_rendezvous_config, without_idle_placement_cleaner
from pipeline.runners.session import beside_driver, has_cluster, is_on_loopback, ray_session
from pipeline.runners.training.checkpoints import Checkpoints
from pipeline.runners.training.worker_config import (
    ANSWERS_FILE,
    MODEL_FOLDER,
    PROGRESS_FILE,
    Diverged,
    WorkerConfig,
    WorkerOptions,
    train_loop_per_worker,
)
from pipeline.storage.errors import cleaning_up, writing_to
from pipeline.storage.path import StoragePath
from pipeline.tracking.training_log import TrainingLog
from tars_model.catalog.lookalikes import warn_of_lookalikes
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.engines.runtime import Runtime, usable_cores
from tars_model.errors import TarsError, first_line
from tars_model.tokens.tokeniser import Tokeniser
from tars_model.training.examples import LabelSpace
from tars_model.training.hyperparameters import Hyperparameters, TrainingMethod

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
class TrainingSpec:
    """What to train, and on what."""

    method: TrainingMethod
    base: Checkpoint
    space: LabelSpace
    hyperparameters: Hyperparameters
    train: Examples
    validation: Examples
    patience: int = 3


@dataclass(frozen=True, kw_only=True)
class TrainingOutcome:
    model: Path
    steps: int
    resumed_from: int
    validation: dict[str, float]
    nodes: list[str]
    answers: pa.Table


def check_trainable(base: Checkpoint, space: LabelSpace, method: TrainingMethod, options: WorkerOptions) -> None:
    """What can be refused before Ray starts."""
    if not has_cluster() and Runtime.choose(options.device).device == "cpu":
        here = {"CPU": usable_cores()}
        training_pool([here], here, options.workers, "cpu")
    tokens = Tokeniser.load(base).encode_labels(space.wordings, in_pairs=method.reads_pairs)
    for dataset, catalog in enumerate(space.catalogs):
        warn_of_lookalikes(base.name, catalog, tokens.take(space.of_dataset(dataset)).as_tuples())


def train(
    spec: TrainingSpec, options: WorkerOptions, location: StoragePath, run: TrainingLog, scratch: Path
) -> TrainingOutcome:
    """Carries on from the last checkpoint in `location`, if there is one. The model is left in `scratch`."""
    checkpoints = Checkpoints(location / "checkpoints")
    final = scratch / "final"
    resumed_from = None
    final.mkdir()
    # A run that failed while it saved or logged its model needs no workers.
    if not checkpoints.restore(final, final_only=True):
        with ray_session():
            resumed_from = _run_workers(spec, options, location, checkpoints, run, scratch)
        if not checkpoints.restore(final, final_only=True):
            raise TarsError(f"The trained model is not in {checkpoints.folder}. Check that all nodes share --storage.")
    progress = json.loads((final / PROGRESS_FILE).read_text())
    return TrainingOutcome(
        model=final / MODEL_FOLDER,
        steps=progress["step"],
        resumed_from=progress["step"] if resumed_from is None else resumed_from,
        validation=progress["best"],
        nodes=progress["nodes"],
        answers=pq.read_table(final / ANSWERS_FILE),
    )


def _run_workers(
    spec: TrainingSpec,
    options: WorkerOptions,
    location: StoragePath,
    checkpoints: Checkpoints,
    run: TrainingLog,
    scratch: Path,
) -> int | None:
    """Gives the step that they first started from."""
    import ray
    from ray.util.queue import Queue

    from pipeline.runners.shipping import ShippedModel

    hyperparameters = spec.hyperparameters
    pool = training_pool(live_nodes(), cluster_limits(), options.workers, options.device, hyperparameters.batch_size)
    log.info(
        "Training a %s model from %s on %s%s: %s, %s, on %s.",
        hyperparameters.architecture,
        spec.base.name,
        counted(spec.train.rows, "example"),
        f" ({spec.validation.rows:,} more to validate)" if spec.validation.rows else "",
        counted(hyperparameters.epochs, "epoch"),
        counted(hyperparameters.steps, "step"),
        pool,
    )
    if shortfall := pool.shortfall(live_nodes()):
        log.warning("%s Waiting up to %s minutes for nodes to join.", shortfall, TRIES_TO_START)
    events = Queue(actor_options=beside_driver())
    worker_config = WorkerConfig(
        method=spec.method,
        base=ShippedModel.send(spec.base),
        space=spec.space,
        hyperparameters=hyperparameters,
        pool=pool,
        dtype=options.dtype,
        validates=spec.validation.rows > 0,
        patience=spec.patience,
        storage=location,
        checkpoints=checkpoints,
        checkpoint_steps=options.checkpoint_steps,
        events=events,
    )
    try:
        with fast_train_settings():
            fitting = _in_background(_trainer(spec, worker_config, scratch).fit)
            resumed_from = _follow(fitting, events, hyperparameters.steps, run)
            failure = fitting.result().return_value
    except (ray.train.TrainingFailedError, ray.exceptions.RayError) as error:
        raise _explain(error, pool) from error
    finally:
        with suppress(ray.exceptions.RayError):
            events.shutdown(force=True)
    if isinstance(failure, Diverged):
        with cleaning_up(location):
            location.delete_folder()  # a rerun must not carry on toward the same end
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


@contextmanager
def fast_train_settings() -> Iterator[None]:
    # The end of a run, or a lost worker, is noticed only when the controller next looks.
    variables = {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5"}
    if is_on_loopback():
        variables["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"
    with environment(variables), without_idle_placement_cleaner():
        yield


def _trainer(spec: TrainingSpec, worker_config: WorkerConfig, scratch: Path) -> Any:
    import ray.data
    from ray.train import DataConfig, ScalingConfig
    from ray.train.torch import TorchConfig, TorchTrainer
    from ray.train.v2.api.config import FailureConfig, RunConfig

    from pipeline.runners.training import feed

    hyperparameters = spec.hyperparameters
    pool = worker_config.pool
    location = worker_config.storage
    datasets: dict[str, Any] = {}
    for name, examples, epochs in [("train", spec.train, hyperparameters.epochs), ("validation", spec.validation, 1)]:
        if examples.rows:
            with writing_to(location):
                shards = feed.write_shards(examples.tables, examples.rows, hyperparameters.seed, location / name)
            datasets[name] = feed.stream(shards, epochs, hyperparameters.seed)
    limits = ray.data.ExecutionResources.for_limits(object_store_memory=feed.BUFFER_BYTES)
    # By default idle threads spin for so long that training crawls when anything else wants a core.
    variables = {"GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "10000")}
    torch_config: Any = TorchConfig
    if is_on_loopback():
        torch_config = file_rendezvous_config
        variables |= dict.fromkeys(
            ["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], "lo0" if sys.platform == "darwin" else "lo"
        )
    # Its annotations are those of the older Train API, which the same name stands for.
    trainer: Any = TorchTrainer
    return trainer(
        train_loop_per_worker,
        train_loop_config={"worker_config": worker_config},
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
    starts: list[int] = []
    with Progress("steps", steps) as progress:
        is_last_round = False
        while not is_last_round:
            is_last_round = bool(wait([fitting], timeout=0.5).done)
            for event in events.get_nowait_batch(events.size()):
                _show(event, progress, has_started=bool(starts))
                if "started" in event:
                    starts.append(event["step"])
                else:
                    run.add(event["step"], event["metrics"], steps)
            run.flush(now=is_last_round)
    return starts[0] if starts else None


def _show(event: dict[str, Any], progress: Progress, has_started: bool) -> None:
    step = f"{event['step']:,}"
    if "seconds" in event:
        progress.advance(1, event["seconds"], f", loss {event['metrics']['loss']:.3f}")
    elif "metrics" in event:
        log.info("Step %s: validation score %.3f.", step, event["metrics"]["validation_score"])
    else:
        progress.restart(event["step"])
        if has_started:
            log.warning("A worker was lost. Carrying on from step %s.", step)
        elif event["step"]:
            log.info("Carrying on from the checkpoint at step %s.", step)
