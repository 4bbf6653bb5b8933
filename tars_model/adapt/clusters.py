"""Clustering: quickly into many clusters to ask a teacher about, or carefully into a few for a person to read."""

import warnings

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from tars_model.adapt.graph import centred, unit

CLUSTERING_STEPS = 20
SMOOTHING_STEPS = 4
DIMENSIONS = 128
# Each cluster is merged from about so many small ones. Merging takes the cube of their number.
PIECES_PER_CLUSTER = 5
MOST_PIECES = 1000
MOST_CLUSTERS = MOST_PIECES // 2
PIECE_STEPS = 4
REFINING_ROUNDS = 3
# It turns cosines into logits.
SHARPNESS = 20


def typical_of_clusters(texts_ND: np.ndarray, count: int) -> np.ndarray:
    """Sort shuffled texts into `count` clusters, and return the row of each one's most typical text, largest first."""
    if count >= len(texts_ND):
        return np.arange(len(texts_ND))
    texts_ND = centred(texts_ND)
    clusters_N = _k_means(texts_ND, count, CLUSTERING_STEPS)
    chosen = []
    for number in np.argsort(-np.bincount(clusters_N), kind="stable"):
        members = np.flatnonzero(clusters_N == number)
        chosen.append(members[np.argmax(texts_ND[members] @ texts_ND[members].sum(0))])
    return np.array(chosen)


def cluster(texts_ND: np.ndarray, words_NU: csr_array, graph_NN: csr_array, count: int) -> np.ndarray:
    """Return the number of each shuffled text's cluster. There are at most `count`, and none is empty.

    The vectors are smoothed over the neighbour graph, cut into small pieces by k-means, and merged by Ward's method.
    That depends far less on its start than k-means alone. The words then have a say in where the borders lie.
    """
    smoothed_ND = texts_ND
    for _ in range(SMOOTHING_STEPS):
        smoothed_ND = graph_NN @ smoothed_ND
    smoothed_ND = unit(smoothed_ND)
    smoothed_ND = unit(smoothed_ND @ np.linalg.eigh(smoothed_ND.T @ smoothed_ND)[1][:, -DIMENSIONS:])
    pieces_N = _k_means(smoothed_ND, min(len(texts_ND), PIECES_PER_CLUSTER * count, MOST_PIECES), PIECE_STEPS)
    clusters_N = _merged(smoothed_ND, pieces_N, count)
    for _ in range(REFINING_ROUNDS):
        logits_NK = SHARPNESS * centroid_similarities(texts_ND, words_NU, clusters_N)
        clusters_N = _renumbered((graph_NN @ softmax(logits_NK.astype(np.float64), axis=1)).argmax(1))
    return clusters_N


def centroid_similarities(texts_ND: np.ndarray, words_NU: csr_array, clusters_N: np.ndarray) -> np.ndarray:
    """Return each text's cosine with each cluster's centroid, by vectors and by words, added up."""
    members_KN = memberships(clusters_N)
    return texts_ND @ unit(members_KN @ texts_ND).T + words_NU @ unit((members_KN @ words_NU).toarray()).T


def memberships(clusters_N: np.ndarray) -> csr_array:
    """Return a matrix with a row for each cluster, which has a 1 for each of its texts."""
    return csr_array((np.ones(len(clusters_N), np.float32), (clusters_N, np.arange(len(clusters_N)))))


def _k_means(texts_ND: np.ndarray, count: int, steps: int) -> np.ndarray:
    from sklearn.cluster import KMeans  # it takes a while to import
    from sklearn.exceptions import ConvergenceWarning

    # From the first texts, so that a few more or fewer change little, and a teacher's kept answers serve again.
    clustering = KMeans(count, init=texts_ND[:count], n_init=1, max_iter=steps)
    # Texts that embed alike only make for fewer clusters.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return _renumbered(clustering.fit_predict(texts_ND))


def _merged(texts_ND: np.ndarray, pieces_N: np.ndarray, count: int) -> np.ndarray:
    """Merge pieces by Ward's method until `count` are left. SciPy's own cannot start from pieces of unequal sizes."""
    sizes_P = np.bincount(pieces_N)
    sums_PD = memberships(pieces_N) @ texts_ND
    means_PD = sums_PD / sizes_P[:, None].astype(np.float32)
    merged_P = np.arange(len(sizes_P))

    def added_variances(piece: int) -> np.ndarray:
        weights_P = sizes_P * sizes_P[piece] / (sizes_P + sizes_P[piece])
        is_other_P = (sizes_P > 0) & (merged_P != piece)
        return np.where(is_other_P, weights_P * ((means_PD - means_PD[piece]) ** 2).sum(1), np.inf)

    costs_PP = np.stack([added_variances(piece) for piece in range(len(sizes_P))])
    for _ in range(len(sizes_P) - count):
        kept, gone = divmod(int(costs_PP.argmin()), len(costs_PP))
        merged_P[merged_P == gone] = kept
        sums_PD[kept] += sums_PD[gone]
        sizes_P[kept] += sizes_P[gone]
        sizes_P[gone] = 0
        means_PD[kept] = sums_PD[kept] / sizes_P[kept]
        costs_PP[gone] = costs_PP[:, gone] = np.inf
        costs_PP[kept] = costs_PP[:, kept] = added_variances(kept)
    return _renumbered(merged_P[pieces_N])


def _renumbered(clusters_N: np.ndarray) -> np.ndarray:
    return np.unique(clusters_N, return_inverse=True)[1]
