"""Define how pair, dual and split models are trained."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, DEFAULT_PAIR_MODEL, Checkpoint
from tars_model.checkpoints.foreign import read_json
from tars_model.errors import InputError
from tars_model.training.hyperparameters import Defaults, TrainingMethod

FEW_ROWS = 2000
BASE_SHARE = 0.2
NEIGHBOUR_PAIRS = 3200
NEIGHBOUR_BATCH_SIZE = 64
SPLIT_MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "camembert")


class PairTraining(TrainingMethod):
    """The training of a model that reads each label together with the text."""

    architecture = "pair"
    default_base = DEFAULT_PAIR_MODEL
    reads_pairs = True
    objective_class = "tars_model.training.pair:PairObjective"

    def defaults(self, base: Checkpoint, rows: int, student: bool) -> Defaults:
        """Return settings with more steps for a new head, and fewer negatives for many rows."""
        has_head = base.card.pair is not None
        return Defaults(
            batch_size=_by_rows(rows, {200_000: 128, 20_000: 32, FEW_ROWS: 16, 0: 8}),
            examples_seen=10_000,
            most_epochs=6,
            fewest_steps=30 if has_head else 100,
            learning_rate=1e-4,
            negatives=4 if rows <= FEW_ROWS else 2,
            # A few rows would make it forget part of what it was taught before.
            base_share=BASE_SHARE if has_head and base.card.taught and rows <= FEW_ROWS else 0.0,
        )

    def check_options(self, has_prompts: bool, has_layers: bool) -> None:
        """Refuse prompts and `--layers`, which are for dual models."""
        if has_prompts:
            raise InputError(
                "--text-prompt and --label-prompt are for dual models. Add --architecture dual, or use --template."
            )
        if has_layers:
            raise InputError("--layers is for dual models. Leave it out, or add --architecture dual.")


class DualTraining(TrainingMethod):
    """The training of a model that embeds texts and labels apart."""

    architecture = "dual"
    default_base = DEFAULT_DUAL_MODEL
    reads_pairs = False
    objective_class = "tars_model.training.dual:DualObjective"

    def defaults(self, base: Checkpoint, rows: int, student: bool) -> Defaults:
        """Return settings with fewer epochs for a student, whose labels are noisy."""
        return Defaults(
            batch_size=_by_rows(rows, {200_000: 128, 200: 32, 0: 16}),
            examples_seen=30_000,
            most_epochs=2 if student else 6,
            fewest_steps=60,
            learning_rate=1.25e-4,
            negatives=256,
        )


@dataclass
class NeighbourTraining(DualTraining):
    """The contrastive training of a dual model's encoder on pairs of neighbouring texts."""

    objective_class = "tars_model.training.neighbours:NeighbourObjective"
    neighbour_of: Mapping[str, str]

    def objective(self) -> Callable[..., Any]:
        """Return what makes the contrastive objective for these neighbours."""
        return partial(super().objective(), self.neighbour_of)

    def defaults(self, base: Checkpoint, rows: int, student: bool) -> Defaults:
        """Return settings for one pass over the pairs."""
        steps = NEIGHBOUR_PAIRS // NEIGHBOUR_BATCH_SIZE
        usual = super().defaults(base, rows, student)
        return replace(usual, batch_size=NEIGHBOUR_BATCH_SIZE, most_epochs=1, fewest_steps=steps)


class SplitTraining(DualTraining):
    """The training of a dual model whose top layer lets each label attend to the text."""

    architecture = "split"
    objective_class = "tars_model.training.split:SplitObjective"

    def defaults(self, base: Checkpoint, rows: int, student: bool) -> Defaults:
        """Return a dual model's settings, or refuse an encoder that cannot be split."""
        model_type = read_json(base.encoder_folder / "config.json").get("model_type")
        if model_type not in SPLIT_MODEL_TYPES:
            raise InputError(
                f"{base.name} is a {model_type} model, and --architecture split needs a BERT or RoBERTa one. "
                f"Give another --model, such as {DEFAULT_DUAL_MODEL}."
            )
        return super().defaults(base, rows, student)


def _by_rows(rows: int, value_above: dict[int, int]) -> int:
    return next(value for fewest, value in value_above.items() if rows > fewest)
