"""Scores texts against a catalog of labels, in one process. Nothing here imports Ray, MLflow or `datasets`."""

from tars_model.catalog import Catalog, Label
from tars_model.classifiers.base import Classifier, EncodedCatalog
from tars_model.decisions.rule import DecisionRule
from tars_model.decisions.scores import Scores, Status
from tars_model.errors import InputError, TarsError

__all__ = [
    "Catalog",
    "Classifier",
    "DecisionRule",
    "EncodedCatalog",
    "InputError",
    "Label",
    "Scores",
    "Status",
    "TarsError",
]
