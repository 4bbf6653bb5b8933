"""Training an encoder on pairs of texts, on the toy task."""

import numpy as np
import pytest
import torch

from tars_model import Catalog, Classifier
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.training.examples import LabelSpace
from tars_model.training.learner import Learner
from tars_model.training.methods import NeighbourTraining
from tars_model.training.neighbours import with_words_dropped
from tests.learners import EXAMPLES, trained
from tests.tiny import LABELS

TEXTS = [example.text for example in EXAMPLES]
# The topics take turns, so the third text on has the same one.
NEIGHBOUR_OF = dict(zip(TEXTS, TEXTS[3:] + TEXTS[:3], strict=True))


def learner_on_pairs(model):
    base = Checkpoint.open(model)
    method = NeighbourTraining(NEIGHBOUR_OF)
    hyperparameters = method.choose_hyperparameters(base, len(EXAMPLES), seed=0)
    space = LabelSpace([Catalog(LABELS)], [False], "{}")
    return Learner(method.objective(), base, space, hyperparameters, torch.device("cpu"))


def share_nearest_to_own_topic(classifier):
    vectors = classifier.embed(TEXTS)
    closeness = vectors @ vectors.T - 2 * np.eye(len(TEXTS))
    return np.mean(closeness.argmax(1) % 3 == np.arange(len(TEXTS)) % 3)


def test_texts_move_toward_those_that_they_are_paired_with(dual_model, tmp_path):
    after = trained(tmp_path / "model", learner_on_pairs(dual_model))
    assert share_nearest_to_own_topic(Classifier.load(dual_model)) < 0.9
    assert share_nearest_to_own_topic(after) > 0.95


def test_texts_with_the_same_guess_are_not_pushed_apart(dual_model):
    assert learner_on_pairs(dual_model).step(EXAMPLES[::3], 0) == pytest.approx(0)
    assert learner_on_pairs(dual_model).step(EXAMPLES, 0) > 1


def test_dropping_words_never_leaves_a_text_empty():
    generator = np.random.default_rng(0)
    assert {with_words_dropped("one", generator) for _ in range(100)} == {"one"}
    assert {with_words_dropped("one two", generator) for _ in range(100)} == {"one", "two", "one two"}
