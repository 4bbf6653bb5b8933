"""Labels for a corpus from its own clusters, as pure functions over arrays.

Shapes end each name: N texts, C labels, D dimensions, and K texts about which something is known.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.special import softmax, xlogy

# Turns cosines of centred vectors into logits.
SHARPNESS = 20
NEIGHBOURS = 15
ROUNDS = 15
# By the last round, a label that all of a text's neighbours have gains so much in its logit.
NEIGHBOURS_VOTE = 3
BALANCING_STEPS = 3
# How far known texts move a label from its name, and how many of them it takes to move it half of that.
KNOWN_WEIGHT = 2
KNOWN_HALFWAY = 2
# A teacher's answer counts as so much of an example: its mistakes are the same on all texts of a kind.
TEACHER_WEIGHT = 0.3
# Divergences from equal shares. Up to the first the shares are taken to be equal, and from the second as estimated.
NEARLY_EVEN = 0.15
CLEARLY_UNEVEN = 0.3
# Among more labels than this, some names attract far more than their due.
MANY_LABELS = 30
TEXTS_AT_ONCE = 1000
# A smoothed chance is raised to this power where it has to stand for a decision.
DECISIVENESS = 4
SURE_SHARE = 0.65
# The encoder is trained on the examples once half of the labels have so many.
FEWEST_EXAMPLES_TO_TRAIN = 3
# The teacher's chance of a label that it was not asked about, summed over such labels, is of this order.
TEACHER_DOUBT = 0.02


class Evidence(NamedTuple):
    """What a teacher or a person says about some texts."""

    rows_K: np.ndarray
    # Added to the texts' logits.
    logits_KC: np.ndarray
    weights_K: np.ndarray


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)


def centred(vectors: np.ndarray) -> np.ndarray:
    """Without what they all share, which says nothing about how they differ."""
    return unit(vectors - vectors.mean(0))


def nearest_texts(texts_ND: np.ndarray, count: int) -> np.ndarray:
    """For each text the rows of so many, the nearest first. That is itself, or one that embeds alike."""
    nearest = []
    for start in range(0, len(texts_ND), TEXTS_AT_ONCE):
        closeness = texts_ND[start : start + TEXTS_AT_ONCE] @ texts_ND.T
        rows = np.argpartition(closeness, -count)[:, -count:]
        order = np.argsort(-np.take_along_axis(closeness, rows, 1), kind="stable")
        nearest.append(np.take_along_axis(rows, order, 1))
    return np.concatenate(nearest)


def neighbour_mean(texts_ND: np.ndarray, labels: int) -> csr_array:
    """A matrix that replaces each text's row with a mean over itself and its neighbours, where nearer ones count more.

    Two texts are neighbours if either is among the other's nearest, and count double if both are.
    """
    texts = len(texts_ND)
    # Where a label has few texts, a text's tenth neighbour is about something else.
    count = 1 + min(NEIGHBOURS, texts // max(50, 4 * labels))
    rows = np.repeat(np.arange(texts), count)
    weights = np.tile(1 / np.sqrt(np.arange(1, count + 1, dtype=np.float32)), texts)
    one_way = csr_array((weights, (rows, nearest_texts(texts_ND, count).ravel())), shape=(texts, texts))
    both_ways = one_way + one_way.T
    return csr_array(diags_array(1 / both_ways.sum(1)) @ both_ways)


def teacher_evidence(rows_K: np.ndarray, chances_KC: np.ndarray) -> Evidence:
    logits_KC = np.log(chances_KC + TEACHER_DOUBT / np.sqrt(chances_KC.shape[1]))
    return Evidence(rows_K, logits_KC, np.full(len(rows_K), TEACHER_WEIGHT, np.float32))


def example_evidence(rows_K: np.ndarray, is_true_KC: np.ndarray) -> Evidence:
    """No cosine outweighs it."""
    return Evidence(rows_K, np.float32(3 * SHARPNESS) * is_true_KC, np.ones(len(rows_K), np.float32))


def infer_labels(vectors_ND: np.ndarray, names_CD: np.ndarray, neighbours: csr_array, known: Evidence) -> np.ndarray:
    """For each text, the chance that each label is its one.

    Each label's centre starts at its name and its known texts. It then moves toward the texts that it wins, which
    are smoothed over their neighbours, and it is never let go of where it started. The neighbours also vote, more in
    each round, which moves the borders between labels to where texts are sparse.
    """

    def chances(texts_ND: np.ndarray, centres_CD: np.ndarray, votes_NC: np.ndarray | float = 0) -> np.ndarray:
        logits_NC = SHARPNESS * texts_ND @ centres_CD.T + votes_NC
        logits_NC[known.rows_K] += known.logits_KC
        return softmax(logits_NC, axis=1)

    labels_CD = centred(names_CD)
    texts_ND = unit(vectors_ND - _middle_of_labels(vectors_ND, chances(centred(vectors_ND), labels_CD)))
    known_KC = chances(texts_ND, labels_CD)[known.rows_K] * known.weights_K[:, None]
    known_means_CD = known_KC.T @ texts_ND[known.rows_K] / (known_KC.sum(0)[:, None] + KNOWN_HALFWAY)
    anchors_CD = unit(labels_CD + KNOWN_WEIGHT * known_means_CD)
    chances_NC = neighbours @ chances(texts_ND, anchors_CD)
    shares_C = likely_shares(decisive(chances_NC).mean(0))
    for round_number in range(1, ROUNDS + 1):
        centres_CD = unit(anchors_CD + unit(chances_NC.T @ texts_ND))
        chances_NC = chances(texts_ND, centres_CD, NEIGHBOURS_VOTE * round_number / ROUNDS * chances_NC)
        chances_NC = neighbours @ (chances_NC if shares_C is None else with_shares(chances_NC, shares_C))
    return decisive(chances_NC)


def _middle_of_labels(vectors_ND: np.ndarray, chances_NC: np.ndarray) -> np.ndarray:
    """The mean of the texts would lie inside a very common label, and subtracting it would scatter that label."""
    weights_C = 1 / (chances_NC.sum(0) + KNOWN_HALFWAY)
    return np.average(vectors_ND, axis=0, weights=chances_NC @ weights_C)


def decisive(chances_NC: np.ndarray) -> np.ndarray:
    raised_NC = (chances_NC / chances_NC.max(1, keepdims=True).clip(1e-30)) ** DECISIVENESS
    return raised_NC / raised_NC.sum(1, keepdims=True).clip(1e-30)


def likely_shares(estimated_C: np.ndarray) -> np.ndarray | None:
    """Large differences are the corpus's. Small ones among many labels are the names', and among few may be either."""
    unevenness = xlogy(estimated_C, estimated_C * len(estimated_C)).sum()
    if len(estimated_C) <= MANY_LABELS and unevenness < CLEARLY_UNEVEN:
        return None
    shares_C = estimated_C ** np.clip((unevenness - NEARLY_EVEN) / (CLEARLY_UNEVEN - NEARLY_EVEN), 0, 1)
    return shares_C / shares_C.sum()


def with_shares(chances_NC: np.ndarray, shares_C: np.ndarray) -> np.ndarray:
    """Holding each label near its share keeps a rare one from taking half of a common one's cluster."""
    for _ in range(BALANCING_STEPS):
        chances_NC = chances_NC * (shares_C / chances_NC.mean(0).clip(1e-9))
        chances_NC /= chances_NC.sum(1, keepdims=True).clip(1e-30)
    return chances_NC


def surest_of_each_label(chances_NC: np.ndarray) -> np.ndarray:
    """Whether each text is among the surer of those that the label wins. A hard label keeps its share that way."""
    is_sure_NC = np.zeros(chances_NC.shape, bool)
    winners_N = chances_NC.argmax(1)
    for label in np.unique(winners_N):
        won = np.flatnonzero(winners_N == label)
        surest_first = won[np.argsort(-chances_NC[won, label], kind="stable")]
        is_sure_NC[surest_first[: round(SURE_SHARE * len(won))], label] = True
    return is_sure_NC


def agreement_where_sure(ours_KC: np.ndarray, teachers_KC: np.ndarray) -> float:
    """On the half of the texts that the teacher is surer of."""
    sureness_K = teachers_KC.max(1)
    is_sure_K = sureness_K >= np.median(sureness_K)
    return float(np.mean(ours_KC[is_sure_K].argmax(1) == teachers_KC[is_sure_K].argmax(1)))


def agreement_needed(labels: int) -> float:
    """For the corpus to be trusted. The fewer the labels, the more often two guesses agree by chance."""
    return min(1, 0.6 + 0.65 / labels)


def nearest_mean_accuracy(vectors_KD: np.ndarray, is_true_KC: np.ndarray) -> float:
    """How well examples tell each other's labels, with each left out in turn."""
    texts_KD = centred(vectors_KD)
    products_KC = texts_KD @ (is_true_KC.T @ texts_KD).T - is_true_KC
    closeness_KC = products_KC / (is_true_KC.sum(0) - is_true_KC).clip(1)
    return float(is_true_KC[np.arange(len(texts_KD)), closeness_KC.argmax(1)].mean())
