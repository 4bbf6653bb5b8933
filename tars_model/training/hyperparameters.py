"""Choose training settings, with defaults that follow from the amount of data and the size of the model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal

from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.checkpoints.foreign import read_json

REFERENCE_WIDTH = 384


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """The settings of one training run, with every default filled in."""

    architecture: str
    epochs: int
    steps: int
    # Texts in a step, over all workers together.
    batch_size: int
    learning_rate: float
    negatives: int | Literal["all"]
    seed: int
    layers: int | None = None
    student: bool = False
    # How far a saved model's weights are moved back toward the base model's.
    base_share: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """The settings that suit one kind of model on one amount of data."""

    batch_size: int
    # Small sets are repeated until so many examples have been seen, up to a point; large ones are seen once.
    examples_seen: int
    most_epochs: int
    fewest_steps: int
    # At REFERENCE_WIDTH. Wider models need smaller steps: a pair model the size of BERT-base gets 2.5e-5.
    learning_rate: float
    negatives: int
    base_share: float = 0.0


class TrainingMethod(ABC):
    """The way in which a kind of model is trained. Only `objective` imports torch."""

    architecture: str
    default_base: str
    # Whether it reads each label together with each text.
    reads_pairs: bool
    # Its `Objective`, as "module:Class", so that torch is imported only to train.
    objective_class: str

    def objective(self) -> Callable[..., Any]:
        """Import and return what makes the training objective."""
        return resolve_name(self.objective_class)

    @abstractmethod
    def defaults(self, base: Checkpoint, rows: int, student: bool) -> Defaults:
        """Return the settings that suit this base model and so many rows."""

    def check_options(self, has_prompts: bool, has_layers: bool) -> None:  # noqa: B027
        """Refuse the options that mean nothing to this kind of model."""

    def passes_per_text(self, labels: int) -> int:
        """Return how often the model reads a text to score it against so many labels."""
        return labels if self.reads_pairs else 1

    def template_for(self, base: Checkpoint) -> str:
        """Return the base model's template if it is of this kind already, and otherwise the bare name."""
        return base.card.template if base.card.kind == self.architecture else "{}"

    def choose_hyperparameters(
        self,
        base: Checkpoint,
        rows: int,
        *,
        seed: int,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        negatives: int | Literal["all"] | None = None,
        layers: int | None = None,
        student: bool = False,
    ) -> Hyperparameters:
        """Return the given settings, with a default for each that is None."""
        defaults = self.defaults(base, rows, student)
        batch_size = min(rows, batch_size or defaults.batch_size)
        usual_epochs = min(defaults.most_epochs, round(defaults.examples_seen / rows))
        epochs = epochs or max(usual_epochs, math.ceil(defaults.fewest_steps * batch_size / rows))
        config = read_json(base.encoder_folder / "config.json")
        width = config.get("hidden_size") or config.get("d_model") or config.get("dim") or 768
        return Hyperparameters(
            architecture=self.architecture,
            epochs=epochs,
            steps=math.ceil(epochs * rows / batch_size),
            batch_size=batch_size,
            learning_rate=learning_rate or min(3e-3, defaults.learning_rate * (REFERENCE_WIDTH / width) ** 2),
            negatives=negatives or defaults.negatives,
            seed=seed,
            layers=layers,
            student=student,
            base_share=defaults.base_share,
        )
