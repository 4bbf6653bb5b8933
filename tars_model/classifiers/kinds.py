"""Finds the class of each kind of model, by the name that the model's card gives."""

from pkgutil import resolve_name
from typing import Any

from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.errors import InputError
from tars_model.training.hyperparameters import TrainingMethod

# Named and not imported, since each imports `base`, which needs this table.
KINDS = {
    "pair": "tars_model.classifiers.pair:PairClassifier",
    "dual": "tars_model.classifiers.dual:DualClassifier",
    "split": "tars_model.classifiers.split:SplitClassifier",
    "static": "tars_model.classifiers.static:StaticClassifier",
    "cascade": "tars_model.classifiers.students:CascadeClassifier",
    # It cannot score until training has given it a pair model's head.
    "encoder": "tars_model.classifiers.pair:PairClassifier",
}
# The classes for a card that has a student's head.
STUDENT_KINDS = {
    "dual": "tars_model.classifiers.students:StudentClassifier",
    "static": "tars_model.classifiers.students:StaticStudentClassifier",
}
SHORTLIST = "tars_model.classifiers.shortlist:ShortlistClassifier"


def kind_named(name: str) -> type[Any]:
    """Return the class of a known kind."""
    return resolve_name(KINDS[name])


def kind_of(checkpoint: Checkpoint) -> type[Any]:
    """Return the class that runs a checkpoint."""
    if checkpoint.card.kind not in KINDS:
        raise InputError(f"{checkpoint.name} is of the unknown kind {checkpoint.card.kind!r}. Upgrade tars-pipeline.")
    if checkpoint.card.head and checkpoint.card.kind in STUDENT_KINDS:
        return resolve_name(STUDENT_KINDS[checkpoint.card.kind])
    return kind_named(checkpoint.card.kind)


def training_method(kind: str) -> TrainingMethod:
    """Return how a kind of model is trained, or refuse a kind that cannot be."""
    method = kind_named(kind).training
    if method is None:
        raise InputError(f"A {kind} model has no encoder to train. Start from a pair or a dual model.")
    return method


def training_method_for(base: Checkpoint, architecture: str | None) -> TrainingMethod:
    """Return how `architecture` is trained, or by default how the base model is."""
    own = training_method(base.card.kind)
    return training_method(architecture) if architecture else own
