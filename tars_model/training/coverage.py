"""The few texts whose labels would teach a model most."""

import warnings

import numpy as np

from tars_model.training.adaptation import centred

CLUSTERING_STEPS = 20


def typical_of_clusters(texts_ND: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The most typical text of each of so many clusters, the largest first."""
    from sklearn.cluster import KMeans  # it takes a while to import
    from sklearn.exceptions import ConvergenceWarning

    if count >= len(texts_ND):
        return np.arange(len(texts_ND))
    texts_ND = centred(texts_ND)
    clustering = KMeans(count, init="random", n_init=1, max_iter=CLUSTERING_STEPS, random_state=seed)
    # Texts that embed alike only make for fewer clusters.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return _most_typical(texts_ND, clustering.fit_predict(texts_ND))


def choose_covering(texts_ND: np.ndarray, guesses_N: np.ndarray, count: int) -> np.ndarray:
    """The most typical text of each cluster, and of each guessed label that those would leave out."""
    of_clusters = typical_of_clusters(texts_ND, count, seed=0)
    texts_ND = centred(texts_ND)
    of_labels = _most_typical(texts_ND, guesses_N)
    # A label's first text comes before any label's second, and a large cluster before a small one.
    candidates = np.concatenate([of_clusters, of_labels])
    firsts = np.sort(np.unique(guesses_N[candidates], return_index=True)[1])
    in_order = [*candidates[firsts], *candidates, *range(len(texts_ND))]
    return np.array(list(dict.fromkeys(in_order))[:count])


def _most_typical(texts_ND: np.ndarray, groups_N: np.ndarray) -> np.ndarray:
    """One for each group, the largest first."""
    groups, sizes = np.unique(groups_N, return_counts=True)
    chosen = []
    for group in groups[np.argsort(-sizes, kind="stable")]:
        members = np.flatnonzero(groups_N == group)
        chosen.append(members[np.argmax(texts_ND[members] @ texts_ND[members].mean(0))])
    return np.array(chosen)
