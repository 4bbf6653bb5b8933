"""Unit vectors, and the graph of each text's nearest neighbours."""

import numpy as np
from scipy.sparse import csr_array, diags_array

TEXTS_AT_ONCE = 1000


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale each vector to length 1."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)


def centred(vectors: np.ndarray) -> np.ndarray:
    """Subtract the mean vector, which says nothing about how the vectors differ, and scale each to length 1."""
    return unit(vectors - vectors.mean(0))


def nearest_texts(texts_ND: np.ndarray, count: int) -> np.ndarray:
    """Return the rows of each text's `count` nearest texts, the nearest first. That one is usually the text itself."""
    nearest = []
    for start in range(0, len(texts_ND), TEXTS_AT_ONCE):
        cosines = texts_ND[start : start + TEXTS_AT_ONCE] @ texts_ND.T
        rows = np.argpartition(cosines, -count)[:, -count:]
        order = np.argsort(-np.take_along_axis(cosines, rows, 1), kind="stable")
        nearest.append(np.take_along_axis(rows, order, 1))
    return np.concatenate(nearest)


def neighbour_graph(texts_ND: np.ndarray, labels: int, neighbours: int) -> csr_array:
    """Return a matrix that replaces each text's row with a mean over itself and its neighbours.

    Nearer ones count more. Two texts are neighbours if either is among the other's nearest, and count double if both
    are.
    """
    texts = len(texts_ND)
    # Where a label has few texts, a text's tenth neighbour is about something else.
    count = 1 + min(neighbours, texts // max(50, 4 * labels))
    rows = np.repeat(np.arange(texts), count)
    weights = np.tile(1 / np.sqrt(np.arange(1, count + 1, dtype=np.float32)), texts)
    one_way = csr_array((weights, (rows, nearest_texts(texts_ND, count).ravel())), shape=(texts, texts))
    both_ways = one_way + one_way.T
    return csr_array(diags_array(1 / both_ways.sum(1)) @ both_ways)
