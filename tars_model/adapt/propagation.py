"""Label propagation: the probability of each label for each text, from the labels' names and the corpus's clusters."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax, xlogy

from tars_model.adapt.graph import centred, unit
from tars_model.adapt.recipe import Recipe


class Evidence(NamedTuple):
    """Evidence is what a teacher or a person says about some texts, as logits that are added to those texts' own."""

    rows_K: np.ndarray
    logits_KC: np.ndarray
    weights_K: np.ndarray


def teacher_evidence(rows_K: np.ndarray, probabilities_KC: np.ndarray, recipe: Recipe) -> Evidence:
    """Turn a teacher's probabilities into evidence that the corpus can still overrule."""
    logits_KC = np.log(probabilities_KC + recipe.teacher_doubt / np.sqrt(probabilities_KC.shape[1]))
    return Evidence(rows_K, logits_KC, np.full(len(rows_K), recipe.teacher_weight, np.float32))


def example_evidence(rows_K: np.ndarray, is_true_KC: np.ndarray, recipe: Recipe) -> Evidence:
    """Turn labelled examples into evidence that is strong enough to fix their labels."""
    return Evidence(rows_K, np.float32(3 * recipe.sharpness) * is_true_KC, np.ones(len(rows_K), np.float32))


def propagate(
    vectors_ND: np.ndarray, names_CD: np.ndarray, graph_NN: csr_array, known: Evidence, recipe: Recipe
) -> np.ndarray:
    """Return, for each text, the probability that each label is its one label.

    This is soft k-means with anchored centroids. A label's anchor is its name, moved toward its known texts. In each
    round its centroid lies between that anchor and the texts that it wins, and the probabilities are smoothed over
    the neighbour graph.
    """

    def assign(texts_ND: np.ndarray, centroids_CD: np.ndarray) -> np.ndarray:
        logits_NC = recipe.sharpness * texts_ND @ centroids_CD.T
        logits_NC[known.rows_K] += known.logits_KC
        return softmax(logits_NC, axis=1)

    labels_CD = centred(names_CD)
    texts_ND = unit(vectors_ND - _mean_over_labels(vectors_ND, assign(centred(vectors_ND), labels_CD), recipe))
    known_KC = assign(texts_ND, labels_CD)[known.rows_K] * known.weights_K[:, None]
    known_means_CD = known_KC.T @ texts_ND[known.rows_K] / (known_KC.sum(0)[:, None] + recipe.known_halfway)
    anchors_CD = unit(labels_CD + recipe.known_weight * known_means_CD)
    probabilities_NC = graph_NN @ assign(texts_ND, anchors_CD)
    shares_C = _shares_to_hold(_sharpened(probabilities_NC, recipe).mean(0), recipe)
    for _ in range(recipe.rounds):
        centroids_CD = unit(anchors_CD + unit(probabilities_NC.T @ texts_ND))
        probabilities_NC = assign(texts_ND, centroids_CD)
        if shares_C is not None:
            probabilities_NC = _balanced(probabilities_NC, shares_C, recipe)
        probabilities_NC = graph_NN @ probabilities_NC
    return _sharpened(probabilities_NC, recipe)


def whitening(texts_ND: np.ndarray, probabilities_NC: np.ndarray, shrinkage: float) -> np.ndarray:
    """Return the matrix that shrinks the directions in which texts of one label differ, as in discriminant analysis."""
    centroids_CD = probabilities_NC.T @ texts_ND / probabilities_NC.sum(0)[:, None].clip(1e-3)
    residuals_ND = texts_ND - probabilities_NC @ centroids_CD
    variances_D, axes_DD = np.linalg.eigh(residuals_ND.T @ residuals_ND)
    return axes_DD / np.sqrt(variances_D / max(variances_D.mean(), 1e-9) + shrinkage) @ axes_DD.T


def unevenness(shares_C: np.ndarray) -> float:
    """Return the Kullback-Leibler divergence of the labels' shares from even ones."""
    return float(xlogy(shares_C, shares_C * len(shares_C)).sum())


def _mean_over_labels(vectors_ND: np.ndarray, probabilities_NC: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Return a mean in which labels count alike. The plain mean lies inside a common label, and would scatter it."""
    weights_C = 1 / (probabilities_NC.sum(0) + recipe.known_halfway)
    return np.average(vectors_ND, axis=0, weights=probabilities_NC @ weights_C)


def _sharpened(probabilities_NC: np.ndarray, recipe: Recipe) -> np.ndarray:
    raised_NC = (probabilities_NC / probabilities_NC.max(1, keepdims=True).clip(1e-30)) ** recipe.sharpening_power
    return raised_NC / raised_NC.sum(1, keepdims=True).clip(1e-30)


def _shares_to_hold(estimated_C: np.ndarray, recipe: Recipe) -> np.ndarray | None:
    """Return the share of the texts to hold each label to, or None to leave the shares free.

    Large differences between the estimated shares are real. Among many labels, small ones come from the names, and
    are evened out. Among few labels they may be either.
    """
    divergence = unevenness(estimated_C)
    if len(estimated_C) <= recipe.many_labels and divergence < recipe.clearly_uneven:
        return None
    trust = (divergence - recipe.nearly_even) / (recipe.clearly_uneven - recipe.nearly_even)
    shares_C = estimated_C ** np.clip(trust, 0, 1)
    return shares_C / shares_C.sum()


def _balanced(probabilities_NC: np.ndarray, shares_C: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Apply Sinkhorn balancing, which keeps a rare label from taking half of a common one's cluster."""
    for _ in range(recipe.balancing_steps):
        probabilities_NC = probabilities_NC * (shares_C / probabilities_NC.mean(0).clip(1e-9))
        probabilities_NC /= probabilities_NC.sum(1, keepdims=True).clip(1e-30)
    return probabilities_NC
