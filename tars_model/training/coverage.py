"""The few texts whose true labels would teach a model most."""

import numpy as np

from tars_model.training.adaptation import centred


def choose_covering(texts_ND: np.ndarray, guesses_N: np.ndarray, count: int) -> np.ndarray:
    """The most typical text of each cluster, and of each guessed label that those would leave out."""
    from sklearn.cluster import KMeans  # it takes a while to import

    texts_ND = centred(texts_ND)
    clusters_N = KMeans(count, n_init=1, random_state=0).fit_predict(texts_ND)
    of_clusters = _most_typical(texts_ND, clusters_N)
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
