"""What every kind of task is given, and what it must do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from tars_model.adapt.embedding import Embedding
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.regression import ridge, standardised

# The logit of "none of them" lies this far below the others' where it is no possible answer.
IMPOSSIBLE = 30


@dataclass(frozen=True, kw_only=True)
class Known:
    """What is known of one task beside the names. Rows are texts', and columns are the task's `choices`."""

    # The examples. A row of zeros says that no label holds.
    example_rows_K: np.ndarray
    true_KC: np.ndarray
    # The teacher's scores, with NaN for the labels that it was not asked about.
    answer_rows_A: np.ndarray
    scores_AC: np.ndarray
    # Whether the teacher's low scores mean that a label does not hold, and not only that another is nearer.
    teacher_refuses: bool = True
    # Whether the labels follow the corpus's clusters.
    trusts_corpus: bool = True
    # The texts as the encoder that was given sees them. It has not learnt the examples, and its clusters are topics.
    untrained: Embedding

    def without_examples(self) -> Known:
        """Return all else."""
        return replace(self, example_rows_K=self.example_rows_K[:0], true_KC=self.true_KC[:0])


class Inferred(NamedTuple):
    """What a task infers: each text's probability for each of its `choices`, and how far to trust that."""

    probabilities_NC: np.ndarray
    # The share of the texts that it expects to get right, or None if the probabilities need no calibrating.
    expected_accuracy: float | None = None
    # Whether the examples are a fair sample of the corpus, and not its hard cases.
    has_fair_examples: bool = False


class Features(NamedTuple):
    """What a student's head is fitted on: standardised vectors, TF-IDF, and the weight of each text."""

    vectors_ND: np.ndarray
    words_NU: csr_array
    weights_N: np.ndarray
    # The TF-IDF of further texts, which have no vector.
    further_FU: csr_array
    # The labels' names, scaled like the vectors.
    names_CD: np.ndarray


class Weights(NamedTuple):
    """The weights of one task's columns in a student's head."""

    vectors_DC: np.ndarray
    words_UC: np.ndarray
    bias_C: np.ndarray

    def logits(self, features: Features) -> np.ndarray:
        """Return each text's logits."""
        return features.vectors_ND @ self.vectors_DC + features.words_NU @ self.words_UC + self.bias_C


class Fitted(NamedTuple):
    """One task's part of a student, with a column for each of its `labels`."""

    weights: Weights
    thresholds_C: np.ndarray


class Task(ABC):
    """A task is a group of labels that is decided on its own. Its arrays hold positions in the catalog."""

    # Whether its labels exclude each other, and so share a softmax.
    is_exclusive: ClassVar[bool] = True
    # Whether the corpus's clusters may teach it. Otherwise the teacher must.
    follows_clusters: ClassVar[bool] = True
    # Whether the teacher's answers count as evidence, and do not only check the corpus.
    learns_from_answers: ClassVar[bool] = True
    # Whether a text's nearest neighbours mostly share its label, given enough texts.
    has_close_neighbours: ClassVar[bool] = True

    def __init__(self, labels: np.ndarray, catch_all: int | None = None) -> None:
        self.labels = labels
        self.catch_all = catch_all
        # The labels that a text can have in its own right.
        self.choices = labels[labels != catch_all]

    def offered(self, embedding: Embedding, must_teach: bool, recipe: Recipe) -> np.ndarray:
        """Return the labels that the teacher would be asked about for each text: those whose names are nearest."""
        count = recipe.many_offered if len(self.choices) > recipe.many_labels else recipe.few_offered
        nearest_first = np.argsort(-embedding.nearness(self.choices), kind="stable")
        return self.choices[nearest_first[:, : recipe.most_offered if must_teach else count]]

    def check(self, embedding: Embedding, known: Known, recipe: Recipe) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the corpus's and the teacher's probabilities on the answered texts, or None if nothing is checked."""
        return None

    def teacher_loss(self, vectors_AD: np.ndarray, known: Known) -> float | None:
        """Return how badly the answered texts' vectors predict the answers, or None to keep the given encoder."""
        return None

    @abstractmethod
    def infer(self, embedding: Embedding, known: Known, recipe: Recipe) -> Inferred:
        """Infer each text's labels."""

    @abstractmethod
    def fit(self, features: Features, inferred: Inferred, recipe: Recipe) -> Fitted:
        """Fit the task's part of a student. The texts whose weight is 0 are held out."""


def fit_logits(features: Features, logits_NC: np.ndarray, penalty: float) -> Weights:
    """Return the weights by which vectors and words together come nearest to these logits."""
    mean_C = np.average(logits_NC, axis=0, weights=features.weights_N)
    both = hstack([csr_array(features.vectors_ND), features.words_NU], format="csr")
    weights = ridge(both, logits_NC - mean_C, penalty, features.weights_N)
    vectors_DC, words_UC = np.split(weights, [features.vectors_ND.shape[1]])
    return Weights(vectors_DC, words_UC, mean_C)


def odds_shares(scores_AC: np.ndarray) -> np.ndarray:
    """Return each label's share of a text's odds, which is its probability if exactly one label holds."""
    scores_AC = np.nan_to_num(scores_AC).astype(float).clip(0, 1 - 1e-7)
    odds_AC = scores_AC / (1 - scores_AC)
    return (odds_AC / odds_AC.sum(1, keepdims=True).clip(1e-30)).astype(np.float32)


def leave_one_out_error(vectors_AD: np.ndarray, targets_AC: np.ndarray) -> float:
    """Return the share of the targets' variance that a ridge regression on the vectors cannot predict."""
    from sklearn.linear_model import RidgeCV  # it takes a while to import

    return float(
        -RidgeCV([1, 3]).fit(standardised(vectors_AD), targets_AC).best_score_ / max(targets_AC.var(0).mean(), 1e-9)
    )
