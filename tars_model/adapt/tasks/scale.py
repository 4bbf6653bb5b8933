"""A task whose labels are the grades of a scale. Each text gets a position on it, and each grade a centre."""

import numpy as np
from scipy.special import logit, softmax

from tars_model.adapt.embedding import Embedding
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.regression import ridge, standardised
from tars_model.adapt.tasks.base import (
    IMPOSSIBLE,
    Features,
    Fitted,
    Inferred,
    Known,
    Task,
    Weights,
    fit_logits,
    leave_one_out_error,
)

SCORE_RANGE = (1e-6, 1 - 1e-6)
# The grades divide the positions between these quantiles.
RANGE_QUANTILES = (0.02, 0.98)
CENTRING_ROUNDS = 3
POSITION_PENALTY = 1
LOGIT_PENALTY = 0.01


class ScaleTask(Task):
    """A task in which each text has one of some ordered grades."""

    follows_clusters = False

    def offered(self, embedding: Embedding, must_teach: bool, recipe: Recipe) -> np.ndarray:
        """Return the two ends. The teacher tells those apart far better than it tells neighbouring grades."""
        return np.tile(np.unique(self.choices[[0, -1]]), (len(embedding.vectors_ND), 1))

    def teacher_loss(self, vectors_AD: np.ndarray, known: Known) -> float:
        """Return the error in predicting the teacher's positions."""
        return leave_one_out_error(vectors_AD, _teachers_positions(known.scores_AC))

    def infer(self, embedding: Embedding, known: Known, recipe: Recipe) -> Inferred:
        """Learn the texts' positions, and divide their range into grades, which need not be equally common."""
        grades = len(self.choices)
        vectors_ND = standardised(embedding.vectors_ND)
        rows_A = known.answer_rows_A
        if len(rows_A):
            targets_A = _teachers_positions(known.scores_AC)[:, 0]
            positions_N = _regressed(vectors_ND, rows_A, targets_A)
        else:
            positions_N = embedding.vectors_ND @ (embedding.names_CD[self.choices[[0, -1]]].T @ [-1, 1])
            rows_A = np.random.default_rng(recipe.seed).permutation(len(positions_N))[: recipe.most_questions // 20]
            targets_A = positions_N[rows_A]
        centres_C = _centres(positions_N, grades)

        has_grade_K = known.true_KC.any(1)
        rows_K = known.example_rows_K[has_grade_K]
        true_K = known.true_KC[has_grade_K].argmax(1)
        guesses_K = np.abs(positions_N[rows_K, None] - centres_C).argmin(1)
        is_fair = bool(len(rows_K) and np.mean(guesses_K == true_K) >= recipe.fair_agreement_otherwise)
        if len(rows_K):
            weights = np.append(np.ones(len(rows_A)), np.full(len(rows_K), recipe.example_weight if is_fair else 1))
            before_N = positions_N
            rows = np.append(rows_A, rows_K)
            positions_N = _regressed(vectors_ND, rows, np.append(targets_A, centres_C[true_K]), weights)
            centres_C = _centres(positions_N, grades)
            if is_fair and len(known.answer_rows_A):
                # From where the examples lay before they were learnt, as new texts of their grades will.
                sums_C = np.bincount(true_K, before_N[rows_K], grades) + recipe.centre_weight * centres_C
                centres_C = np.sort(sums_C / (np.bincount(true_K, minlength=grades) + recipe.centre_weight))

        deviation = max(recipe.grade_deviation * np.ptp(centres_C) / max(1, grades - 1), 1e-6)
        probabilities_NC = softmax(-(((positions_N[:, None] - centres_C) / deviation) ** 2) / 2, axis=1)
        return Inferred(probabilities_NC, None, is_fair)

    def fit(self, features: Features, inferred: Inferred, recipe: Recipe) -> Fitted:
        """Fit the grades' logits, which are linear in a text's position."""
        logits_NC = np.log(inferred.probabilities_NC.clip(1e-300))
        weights = fit_logits(features, logits_NC - logits_NC.mean(1, keepdims=True), LOGIT_PENALTY)
        return Fitted(Weights(*weights[:2], weights.bias_C + IMPOSSIBLE), np.zeros(len(self.labels)))


def _teachers_positions(scores_AC: np.ndarray) -> np.ndarray:
    """Return a column with the slope of the teacher's logits over the grades that it was asked about for all texts."""
    grades = np.flatnonzero(~np.isnan(scores_AC).any(0))
    return logit(scores_AC[:, grades].astype(float).clip(*SCORE_RANGE)) @ (grades - grades.mean())[:, None]


def _regressed(
    vectors_ND: np.ndarray, rows_K: np.ndarray, targets_K: np.ndarray, weights_K: np.ndarray | None = None
) -> np.ndarray:
    """Return each text's position, from those of some rows."""
    mean_D = np.average(vectors_ND[rows_K], axis=0, weights=weights_K).astype(np.float32)
    mean = np.average(targets_K, weights=weights_K)
    weights_D1 = ridge(vectors_ND[rows_K] - mean_D, (targets_K - mean)[:, None], POSITION_PENALTY, weights_K)
    return (vectors_ND - mean_D) @ weights_D1[:, 0] + mean


def _centres(positions_N: np.ndarray, grades: int) -> np.ndarray:
    """Divide the positions' range into parts of equal width, and move each one's centre toward its texts."""
    lowest, highest = np.quantile(positions_N, RANGE_QUANTILES)
    bounds = np.linspace(lowest, highest, grades + 1)
    centres_C = (bounds[:-1] + bounds[1:]) / 2
    for _ in range(CENTRING_ROUNDS):
        nearest_N = np.abs(positions_N[:, None] - centres_C).argmin(1)
        centres_C = (np.bincount(nearest_N, positions_N, grades) + centres_C) / (
            np.bincount(nearest_N, None, grades) + 1
        )
    return centres_C
