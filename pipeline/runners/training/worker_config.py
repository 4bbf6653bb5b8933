"""What the driver hands to the workers, and what they leave in a checkpoint. Only the workers import transformers."""

from __future__ import annotations

from dataclasses import dataclass

from pipeline.runners.pools import Pool
from pipeline.runners.training.checkpoints import Checkpoints
from pipeline.storage.path import StoragePath
from tars_model.engines.runtime import Dtype
from tars_model.errors import TarsError
from tars_model.training.examples import LabelSpace
from tars_model.training.hyperparameters import Hyperparameters, TrainingMethod

MODEL_FOLDER = "model"
PROGRESS_FILE = "progress.json"
STATE_FILE = "state.safetensors"
# The kept model's answers on the validation rows, or else on some training rows.
ANSWERS_FILE = "answers.parquet"


class Diverged(TarsError):
    """Raised by all workers at once."""


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    method: TrainingMethod
    space: LabelSpace
    hyperparameters: Hyperparameters
    pool: Pool
    dtype: Dtype
    validates: bool
    patience: int
    storage: StoragePath
    checkpoints: Checkpoints
    checkpoint_steps: int | None
