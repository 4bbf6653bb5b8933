"""The kinds of model, by the name that a model's card gives."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.errors import InputError
from tars_model.training.hyperparameters import TrainingMethod

if TYPE_CHECKING:
    from tars_model.classifiers.base import Classifier

# Named and not imported, since each imports `base`, which needs this table.
KINDS = {
    "pair": "tars_model.classifiers.pair:PairClassifier",
    "dual": "tars_model.classifiers.dual:DualClassifier",
    "split": "tars_model.classifiers.split:SplitClassifier",
    "static": "tars_model.classifiers.static:StaticClassifier",
    # It cannot score until training has given it a pair model's head.
    "encoder": "tars_model.classifiers.pair:PairClassifier",
}


def kind_named(name: str) -> type[Classifier]:
    return resolve_name(KINDS[name])


def kind_of(checkpoint: Checkpoint) -> type[Classifier]:
    if checkpoint.card.kind not in KINDS:
        raise InputError(f"{checkpoint.name} is of the unknown kind {checkpoint.card.kind!r}. Upgrade tars-pipeline.")
    return kind_named(checkpoint.card.kind)


def training_method(kind: str) -> TrainingMethod:
    method = kind_named(kind).training
    if method is None:
        raise InputError(f"A {kind} model has no encoder to train. Start from a pair or a dual model.")
    return method


def training_method_for(base: Checkpoint, architecture: str | None) -> TrainingMethod:
    """By default the base model's own."""
    own = training_method(base.card.kind)
    return training_method(architecture) if architecture else own
