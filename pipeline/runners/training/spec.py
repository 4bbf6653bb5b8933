"""What a command asks the trainer for."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from pipeline.runners.placement import Placement
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.engines.runtime import Device, Dtype
from tars_model.training.examples import LabelSpace
from tars_model.training.hyperparameters import Hyperparameters, TrainingMethod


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
class WorkerOptions:
    placement: Placement
    device: Device
    dtype: Dtype
    checkpoint_steps: int | None
