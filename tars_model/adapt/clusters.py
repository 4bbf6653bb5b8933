"""Choosing the few texts whose labels would teach a model most."""

import warnings

import numpy as np
from scipy.sparse import csr_array

from tars_model.adapt.graph import centred, neighbour_graph
from tars_model.adapt.recipe import Recipe

CLUSTERING_STEPS = 20
# The weight of a text whose neighbours all share its guess.
LEAST_WEIGHT = 0.01


def typical_of_clusters(texts_ND: np.ndarray, count: int, weights_N: np.ndarray | None = None) -> np.ndarray:
    """Sort shuffled texts into `count` clusters, and return the row of each one's most typical text."""
    from sklearn.cluster import KMeans  # it takes a while to import
    from sklearn.exceptions import ConvergenceWarning

    if count >= len(texts_ND):
        return np.arange(len(texts_ND))
    texts_ND = centred(texts_ND)
    if weights_N is None:
        weights_N = np.ones(len(texts_ND))
    # From the first texts, so that a few more or fewer change little, and a teacher's kept answers serve again.
    clustering = KMeans(count, init=texts_ND[:count], n_init=1, max_iter=CLUSTERING_STEPS)
    # Texts that embed alike only make for fewer clusters.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return _most_typical(texts_ND, clustering.fit_predict(texts_ND, sample_weight=weights_N), weights_N)


def choose_covering(texts_ND: np.ndarray, guesses_N: np.ndarray, count: int) -> np.ndarray:
    """Return the row of the most typical text of each cluster, and of each guessed label that those would leave out.

    With few texts a label, clusters are finer where neighbours have different guesses: a true label settles most there.
    """
    texts_ND = centred(texts_ND)
    weights_N = np.ones(len(texts_ND))
    # With more the encoder is trained on the chosen texts, so they should be spread as the corpus is.
    if count < Recipe.fewest_examples * len(np.unique(guesses_N)):
        weights_N = _disagreement(texts_ND, guesses_N) ** 2 + LEAST_WEIGHT
    of_clusters = typical_of_clusters(texts_ND, count, weights_N)
    of_labels = _most_typical(texts_ND, guesses_N, weights_N)
    # A label's first text comes before any label's second, and a large cluster before a small one.
    candidates = np.concatenate([of_clusters, of_labels])
    firsts = np.sort(np.unique(guesses_N[candidates], return_index=True)[1])
    in_order = [*candidates[firsts], *candidates, *range(len(texts_ND))]
    return np.array(list(dict.fromkeys(in_order))[:count])


def _disagreement(texts_ND: np.ndarray, guesses_N: np.ndarray) -> np.ndarray:
    """Return the share of each text's neighbourhood that lacks its commonest guess."""
    rows_N = np.arange(len(guesses_N))
    is_guessed_NC = csr_array((np.ones(len(rows_N), np.float32), (rows_N, guesses_N)))
    return 1 - (neighbour_graph(texts_ND, 1, Recipe.neighbours) @ is_guessed_NC).max(axis=1).toarray().ravel()


def _most_typical(texts_ND: np.ndarray, groups_N: np.ndarray, weights_N: np.ndarray) -> np.ndarray:
    """Return the row of the text that is nearest to each group's centroid, the weightiest group first."""
    groups = np.unique(groups_N)
    chosen = []
    for group in groups[np.argsort(-np.bincount(groups_N, weights_N)[groups], kind="stable")]:
        members = np.flatnonzero(groups_N == group)
        centroid_D = weights_N[members] @ texts_ND[members]
        chosen.append(members[np.argmax(texts_ND[members] @ centroid_D)])
    return np.array(chosen)
