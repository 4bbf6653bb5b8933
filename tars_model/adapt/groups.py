"""Sorts texts into groups that a person can judge at a glance: by their phrases, and by a few typical texts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from tars_model.adapt.clusters import MOST_CLUSTERS, centroid_similarities, cluster, memberships
from tars_model.adapt.graph import centred, neighbour_graph, unit
from tars_model.adapt.recipe import Recipe
from tars_model.catalog.sheet import TYPICAL_TEXTS

FEWEST_GROUPS = 40
GROUPS_PER_LABEL = 1.5
TEXTS_PER_GROUP = 8
PHRASES = 6
# Typical texts come from this most central share of their group, and from no more than so many.
CORE_SHARE = 0.5
MOST_IN_CORE = 200
# Without an encoder, texts are compared by so many principal components of their TF-IDF.
WORD_DIMENSIONS = 50


@dataclass(frozen=True, eq=False)
class Group:
    """A group is some texts that are about one thing."""

    # The rows of its texts: first the typical ones, and then the others from the centre outward.
    rows: np.ndarray
    phrases: list[str]
    # The direction of its texts from the mean of all texts.
    centroid_D: np.ndarray
    # The share of its texts' neighbours that are in it too.
    coherence: float


def usual_group_count(labels: int, texts: int) -> int:
    """Return how many groups to make for a catalog of so many labels, where the user gives no number."""
    return min(max(FEWEST_GROUPS, round(GROUPS_PER_LABEL * labels)), max(2, texts // TEXTS_PER_GROUP), MOST_CLUSTERS)


def find_groups(
    texts: Sequence[str], vectors_ND: np.ndarray | None, count: int, guesses_NC: np.ndarray | None = None
) -> list[Group]:
    """Sort distinct, shuffled texts into at most `count` groups, the largest first. Without vectors, words decide.

    `guesses_NC` has the probabilities of labels that cut across topics, such as tones. Groups split along them too.
    """
    from tars_model.adapt.phrases import Phrases  # scikit-learn takes a while to import

    phrases = Phrases(texts)
    own_ND = centred(_word_vectors(phrases.words_NU) if vectors_ND is None else vectors_ND)
    texts_ND = own_ND if guesses_NC is None else unit(np.hstack([own_ND, centred(np.sqrt(guesses_NC)) / 2]))
    count = min(count, MOST_CLUSTERS)
    graph_NN = neighbour_graph(texts_ND, count // 2, Recipe.neighbours)
    groups_N = cluster(texts_ND, phrases.words_NU, graph_NN, count)
    inside_NK = (graph_NN @ memberships(groups_N).T).toarray()
    centrality_NK = centroid_similarities(texts_ND, phrases.words_NU, groups_N) * inside_NK
    groups = []
    for number in np.argsort(-np.bincount(groups_N), kind="stable"):
        rows = np.flatnonzero(groups_N == number)
        rows = rows[np.argsort(-centrality_NK[rows, number], kind="stable")]
        groups.append(
            Group(
                rows=rows[_typical_first(texts_ND[rows])],
                phrases=phrases.telling(rows, PHRASES),
                centroid_D=unit(own_ND[rows].sum(0)),
                coherence=float(inside_NK[rows, number].mean()),
            )
        )
    return groups


def most_typical(texts: Sequence[str], vectors_ND: np.ndarray, count: int) -> np.ndarray:
    """Return `count` rows: the most typical text of so many groups, or of fewer groups their first few texts."""
    groups = find_groups(texts, vectors_ND, count)
    turns = np.concatenate([np.arange(len(group.rows)) for group in groups])
    return np.concatenate([group.rows for group in groups])[np.argsort(turns, kind="stable")[:count]]


def _typical_first(central_first_MD: np.ndarray) -> list[int]:
    """Order a group's texts so that the first few are central, and unlike each other. This is facility location."""
    core = int(np.clip(CORE_SHARE * len(central_first_MD), TYPICAL_TEXTS, MOST_IN_CORE))
    cosines_KM = central_first_MD[:core] @ central_first_MD.T
    covered_M = np.zeros(len(central_first_MD))
    chosen: list[int] = []
    for _ in range(min(TYPICAL_TEXTS, len(cosines_KM))):
        gains_K = np.maximum(cosines_KM, covered_M).sum(1)
        gains_K[chosen] = -1
        chosen.append(int(gains_K.argmax()))
        covered_M = np.maximum(covered_M, cosines_KM[chosen[-1]])
    return list(dict.fromkeys([*chosen, *range(len(central_first_MD))]))


def _word_vectors(words_NU: csr_array) -> np.ndarray:
    """Return a vector for each text from its words alone, by latent semantic analysis."""
    from sklearn.utils.extmath import randomized_svd

    if not words_NU.nnz:
        return np.zeros((words_NU.shape[0], 1), np.float32)
    left_ND, strengths_D, _ = randomized_svd(words_NU, min(WORD_DIMENSIONS, *words_NU.shape), random_state=0)
    return unit(left_ND * strengths_D)
