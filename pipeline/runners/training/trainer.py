"""Trains a model from its last checkpoint on, in this process or on Ray Train."""

import json
import logging
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.messages import counted
from pipeline.progress import Progress
from pipeline.runners.pools import Node, Pool, cluster_limits, pool_on_cluster, this_machine, training_pool
from pipeline.runners.session import has_cluster, ray_session
from pipeline.runners.training import feed
from pipeline.runners.training.checkpoints import ANSWERS_FILE, MODEL_FOLDER, PROGRESS_FILE, Checkpoints
from pipeline.runners.training.events import TrainingWatch
from pipeline.runners.training.spec import Diverged, Examples, TrainingSpec, WorkerConfig, WorkerOptions
from pipeline.storage.errors import cleaning_up, writing_to
from pipeline.storage.path import StoragePath
from pipeline.tracking.training_log import TrainingLog
from tars_model.catalog.lookalikes import warn_of_lookalikes
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.engines.runtime import Runtime, usable_cores
from tars_model.errors import TarsError
from tars_model.tokens.tokeniser import Tokeniser
from tars_model.training.examples import LabelSpace
from tars_model.training.hyperparameters import TrainingMethod

# Up to so many steps, one process is as good as Ray's workers, and starts sooner.
FEW_STEPS = 1000

log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class TrainingOutcome:
    """A trained model's folder, and how its training went."""

    model: Path
    steps: int
    resumed_from: int
    validation: dict[str, float]
    nodes: list[str]
    answers: pa.Table


def check_trainable(base: Checkpoint, space: LabelSpace, method: TrainingMethod, options: WorkerOptions) -> None:
    """Raise for settings and labels that cannot be trained with, before Ray starts."""
    if not has_cluster() and Runtime.choose(options.device).device == "cpu":
        here = {"CPU": usable_cores()}
        training_pool([here], here, options.placement.workers, "cpu")
    tokens = Tokeniser.load(base).encode_labels(space.wordings, in_pairs=method.reads_pairs)
    for dataset, catalog in enumerate(space.catalogs):
        warn_of_lookalikes(base.name, catalog, tokens.take(space.of_dataset(dataset)).as_tuples())


def train(
    spec: TrainingSpec, options: WorkerOptions, location: StoragePath, run: TrainingLog, scratch: Path
) -> TrainingOutcome:
    """Train a model into `scratch`, carrying on from the last checkpoint in `location` if there is one."""
    checkpoints = Checkpoints(location / "checkpoints")
    final = scratch / "final"
    resumed_from = None
    final.mkdir()
    # A run that failed while it saved or logged its model needs no workers.
    if not checkpoints.restore(final, final_only=True):
        try:
            resumed_from = _run_workers(spec, options, checkpoints, run, scratch)
        finally:
            # The shards hold the user's texts, and the next start writes the same ones again.
            for shards in (location / "train", location / "validation"):
                with cleaning_up(shards):
                    shards.delete_folder()
            run.flush(now=True)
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
    spec: TrainingSpec, options: WorkerOptions, checkpoints: Checkpoints, run: TrainingLog, scratch: Path
) -> int | None:
    """Train to the final checkpoint, and return the step that the workers first started from."""
    hyperparameters = spec.hyperparameters
    storage = checkpoints.folder.parent
    is_local = options.placement.is_local(is_small=hyperparameters.steps <= FEW_STEPS)

    def size(nodes: list[Node]) -> Pool:
        limits = nodes[0] if is_local else cluster_limits()
        return training_pool(nodes, limits, options.placement.workers, options.device, hyperparameters.batch_size)

    with nullcontext() if is_local else ray_session():
        pool = size([this_machine(options.device)]) if is_local else pool_on_cluster(size)
        _announce(spec, "in this process" if is_local else f"on {pool}")
        config = WorkerConfig(
            method=spec.method,
            space=spec.space,
            hyperparameters=hyperparameters,
            pool=pool,
            dtype=options.dtype,
            train=_write_examples(spec.train, hyperparameters.epochs, hyperparameters.seed, storage / "train"),
            validation=_write_examples(spec.validation, 1, hyperparameters.seed, storage / "validation"),
            patience=spec.patience,
            storage=storage,
            checkpoints=checkpoints,
            checkpoint_steps=options.checkpoint_steps,
        )
        with Progress("steps", hyperparameters.steps) as progress:
            watch = TrainingWatch(progress, run, hyperparameters.steps)
            if is_local:
                from pipeline.runners.training.in_process import train_here  # it imports transformers

                failure = train_here(config, spec.base, watch)
            else:
                from pipeline.runners.training.on_ray import train_on_ray  # it imports Ray

                failure = train_on_ray(config, spec.base, watch, scratch)
    if isinstance(failure, Diverged):
        with cleaning_up(storage):
            storage.delete_folder()  # a rerun must not carry on toward the same end
    if failure:
        raise failure
    return watch.first_step


def _announce(spec: TrainingSpec, where: str) -> None:
    log.info(
        "Training a %s model from %s on %s%s: %s, %s, %s.",
        spec.hyperparameters.architecture,
        spec.base.name,
        counted(spec.train.rows, "example"),
        f" ({spec.validation.rows:,} more to validate)" if spec.validation.rows else "",
        counted(spec.hyperparameters.epochs, "epoch"),
        counted(spec.hyperparameters.steps, "step"),
        where,
    )


def _write_examples(examples: Examples, epochs: int, seed: int, location: StoragePath) -> list[feed.Read]:
    if not examples.rows:
        return []
    with writing_to(location):
        shards = feed.write_shards(examples.tables, examples.rows, seed, location)
    return feed.reading_order(shards, epochs, seed)
