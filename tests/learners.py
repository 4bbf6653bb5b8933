"""Training on the toy task, with no Ray."""

import numpy as np
import torch

from tars_model import Catalog, Classifier
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.classifiers.kinds import training_method
from tars_model.training.examples import Example, LabelSpace
from tars_model.training.learner import Learner
from tests.tiny import LABELS, toy_rows

EXAMPLES = [Example(row, 0, text, [row % 3], [1.0]) for row, text in enumerate(toy_rows(72)["text"])]


def learner_for(
    model, architecture, catalogs=(LABELS,), multi_label=False, steps=10, device="cpu", half=None, **settings
):
    base, method = Checkpoint.open(model), training_method(architecture)
    space = LabelSpace([Catalog(labels) for labels in catalogs], [multi_label] * len(catalogs), "{}")
    hyperparameters = method.choose_hyperparameters(base, 24, seed=0, epochs=steps, batch_size=24, **settings)
    return Learner(method.objective(), base, space, hyperparameters, torch.device(device), half)


def trained(folder, learner, examples=EXAMPLES):
    for step in range(learner.hyperparameters.steps):
        assert np.isfinite(learner.step(examples, step))
    with learner.blended():
        learner.objective.save(folder)
    return Classifier.load(folder, device="cpu")
