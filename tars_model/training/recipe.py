"""Training settings, with defaults that follow from the amount of data and the size of the model."""

import math
from dataclasses import dataclass
from typing import Literal

from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.checkpoints.foreign import read_json

FEW_ROWS = 2000
BASE_SHARE = 0.2
# The batch size above each number of rows.
BATCH_SIZES = {
    "pair": [(200_000, 128), (20_000, 32), (FEW_ROWS, 16), (0, 8)],
    "dual": [(200_000, 128), (200, 32), (0, 16)],
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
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


def choose_recipe(
    base: Checkpoint,
    rows: int,
    *,
    architecture: str,
    seed: int,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    negatives: int | Literal["all"] | None = None,
    layers: int | None = None,
    student: bool = False,
) -> Recipe:
    is_pair = architecture == "pair"
    usual_batch = next(size for above, size in BATCH_SIZES[architecture] if rows > above)
    batch_size = min(rows, batch_size or usual_batch)
    if epochs is None:
        # Small sets are repeated, up to a point; large ones are seen once.
        examples_seen, most_epochs, fewest_steps = (10_000, 6, 30) if is_pair else (30_000, 2 if student else 6, 60)
        if is_pair and base.card.pair is None:
            fewest_steps = 100  # a new head starts from nothing
        epochs = max(min(most_epochs, round(examples_seen / rows)), math.ceil(fewest_steps * batch_size / rows))
    config = read_json(base.encoder_folder / "config.json")
    width = config.get("hidden_size") or config.get("d_model") or config.get("dim") or 768
    return Recipe(
        architecture=architecture,
        epochs=epochs,
        steps=math.ceil(epochs * rows / batch_size),
        batch_size=batch_size,
        # Wider models need smaller steps: this gives 2.5e-5 for a pair model the size of BERT-base.
        learning_rate=learning_rate or min(3e-3, (1e-4 if is_pair else 1.25e-4) * (384 / width) ** 2),
        negatives=negatives or ((4 if rows <= FEW_ROWS else 2) if is_pair else 256),
        seed=seed,
        layers=layers,
        student=student,
        # A few rows would make a pair model forget part of what it was taught before.
        base_share=BASE_SHARE if is_pair and base.card.pair and base.card.taught and rows <= FEW_ROWS else 0.0,
    )
