"""Defines what a command asks of the trainer, and what the trainer hands to its workers."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from pipeline.runners.placement import Placement
from pipeline.runners.pools import Pool
from pipeline.runners.training.checkpoints import Checkpoints
from pipeline.runners.training.feed import Read
from pipeline.storage.path import StoragePath
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.engines.runtime import Device, Dtype
from tars_model.errors import TarsError
from tars_model.training.examples import LabelSpace
from tars_model.training.hyperparameters import Hyperparameters, TrainingMethod


@dataclass(frozen=True)
class Examples:
    """A stream of labelled examples, and their number."""

    tables: Iterable[pa.Table]
    rows: int


@dataclass(frozen=True, kw_only=True)
class TrainingSpec:
    """A model to train, and the examples to train it on."""

    method: TrainingMethod
    base: Checkpoint
    space: LabelSpace
    hyperparameters: Hyperparameters
    train: Examples
    validation: Examples
    patience: int = 3


@dataclass(frozen=True, kw_only=True)
class WorkerOptions:
    """The settings that say where and in what precision training runs."""

    placement: Placement
    device: Device
    dtype: Dtype
    checkpoint_steps: int | None


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    """The settings and examples that the driver hands to each worker."""

    method: TrainingMethod
    space: LabelSpace
    hyperparameters: Hyperparameters
    pool: Pool
    dtype: Dtype
    train: list[Read]
    validation: list[Read]
    patience: int
    storage: StoragePath
    checkpoints: Checkpoints
    checkpoint_steps: int | None


class Diverged(TarsError):
    """The loss is no longer a number. All workers raise this at once."""
