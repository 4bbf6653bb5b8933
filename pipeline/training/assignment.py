"""What the driver hands to the workers, and what they leave in a checkpoint. Only the workers import transformers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pipeline.cluster.pools import Pool
from pipeline.storage.place import Place
from pipeline.training.checkpoints import Checkpoints
from tars_model.engines.runtime import Dtype
from tars_model.errors import TarsError
from tars_model.training.examples import LabelSpace
from tars_model.training.recipe import Recipe

if TYPE_CHECKING:
    from ray.util.queue import Queue

    from pipeline.cluster.shipping import ShippedModel

MODEL_FOLDER, PROGRESS_FILE, STATE_FILE = "model", "progress.json", "state.safetensors"
# The kept model's answers on the validation rows, or else on some training rows.
ANSWERS_FILE = "answers.parquet"


class Diverged(TarsError):
    """Raised by all workers at once."""


@dataclass(frozen=True, kw_only=True)
class Assignment:
    base: ShippedModel
    space: LabelSpace
    recipe: Recipe
    pool: Pool
    dtype: Dtype
    validates: bool
    patience: int
    storage: Place
    checkpoints: Checkpoints
    checkpoint_steps: int | None
    events: Queue


def carry_out(config: dict[str, Assignment]) -> TarsError | None:
    from pipeline.training.worker import train_on_worker

    return train_on_worker(config["assignment"])
