"""How pair, dual and split models are trained."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, DEFAULT_PAIR_MODEL, Checkpoint
from tars_model.checkpoints.foreign import read_json
from tars_model.errors import InputError
from tars_model.training.hyperparameters import Defaults, TrainingMethod

if TYPE_CHECKING:
    from tars_model.training.objective import ObjectiveMaker

FEW_ROWS = 2000
BASE_SHARE = 0.2
NEIGHBOUR_PAIRS = 3200
NEIGHBOUR_BATCH_SIZE = 64
SPLIT_MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "camembert")


class PairTraining(TrainingMethod):
    architecture = "pair"
    default_base = DEFAULT_PAIR_MODEL
    reads_pairs = True

    def objective(self) -> ObjectiveMaker:
        from tars_model.training.pair import PairObjective

        return PairObjective

    def defaults(self, base: Checkpoint, rows: int, student: bool) -> Defaults:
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
        if has_prompts:
            raise InputError(
                "--text-prompt and --label-prompt are for dual models. Add --architecture dual, or use --template."
            )
        if has_layers:
            raise InputError("--layers is for dual models. Leave it out, or add --architecture dual.")


class DualTraining(TrainingMethod):
    architecture = "dual"
    default_base = DEFAULT_DUAL_MODEL
    reads_pairs = False

    def objective(self) -> ObjectiveMaker:
        from tars_model.training.dual import DualObjective

        return DualObjective

    def defaults(self, base: Checkpoint, rows: int, student: bool) -> Defaults:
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
    """A dual model's encoder, from a neighbour of each example's text."""

    neighbour_of: Mapping[str, str]

    def objective(self) -> ObjectiveMaker:
        from tars_model.training.neighbours import NeighbourObjective

        return partial(NeighbourObjective, self.neighbour_of)

    def defaults(self, base: Checkpoint, rows: int, student: bool) -> Defaults:
        steps = NEIGHBOUR_PAIRS // NEIGHBOUR_BATCH_SIZE
        usual = super().defaults(base, rows, student)
        return replace(usual, batch_size=NEIGHBOUR_BATCH_SIZE, most_epochs=1, fewest_steps=steps)


class SplitTraining(DualTraining):
    architecture = "split"

    def objective(self) -> ObjectiveMaker:
        from tars_model.training.split import SplitObjective

        return SplitObjective

    def defaults(self, base: Checkpoint, rows: int, student: bool) -> Defaults:
        model_type = read_json(base.encoder_folder / "config.json").get("model_type")
        if model_type not in SPLIT_MODEL_TYPES:
            raise InputError(
                f"{base.name} is a {model_type} model, and --architecture split needs a BERT or RoBERTa one. "
                f"Give another --model, such as {DEFAULT_DUAL_MODEL}."
            )
        return super().defaults(base, rows, student)


def _by_rows(rows: int, value_above: dict[int, int]) -> int:
    return next(value for fewest, value in value_above.items() if rows > fewest)
