"""Learning a tree from a corpus. Most leaves get only a text or two, so each also learns from its ancestors' texts.

Shapes end each name: N texts, C nodes, L of those leaves, and D dimensions.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from tars_model.catalog.tree import Tree
from tars_model.training.adaptation import SHARPNESS, Evidence, centred, unit

ROUNDS = 4
# How far its texts move a leaf from its name, and any other node, and how many it takes to move one half of that.
LEAF_TEXTS_WEIGHT = 2
INNER_TEXTS_WEIGHT = 20
TEXTS_HALFWAY = 3


def infer_leaves(
    vectors_ND: np.ndarray, names_CD: np.ndarray, neighbours: csr_array, known: Evidence, tree: Tree
) -> np.ndarray:
    """For each text, the chance that each leaf is its one."""
    texts_ND = centred(vectors_ND)
    centres_CD = centred(names_CD)
    for _ in range(ROUNDS + 1):
        chances_NL = _with_evidence(softmax(SHARPNESS * texts_ND @ (tree.path_weights_LC @ centres_CD).T, 1), known)
        # Halfway to equal shares, so that a name which attracts everything gives some of it up.
        chances_NL /= np.sqrt(chances_NL.mean(0)).clip(1e-9)
        chances_NL = _with_evidence(neighbours @ (chances_NL / chances_NL.sum(1, keepdims=True)), known)
        centres_CD = _centres(texts_ND, names_CD, tree.summed_upward(chances_NL), tree)
    return chances_NL


def _with_evidence(chances_NL: np.ndarray, known: Evidence) -> np.ndarray:
    chances_NL[known.rows_K] = softmax(np.log(chances_NL[known.rows_K].clip(1e-12)) + known.logits_KC, axis=1)
    return chances_NL


def _centres(texts_ND: np.ndarray, names_CD: np.ndarray, chances_NC: np.ndarray, tree: Tree) -> np.ndarray:
    means_CD = chances_NC.T @ texts_ND / (chances_NC.sum(0)[:, None] + TEXTS_HALFWAY)
    weights_C1 = np.full((len(names_CD), 1), INNER_TEXTS_WEIGHT, np.float32)
    weights_C1[tree.leaves] = LEAF_TEXTS_WEIGHT
    return unit(centred(names_CD) + weights_C1 * means_CD)


def node_vectors(vectors_ND: np.ndarray, names_CD: np.ndarray, chances_NC: np.ndarray, tree: Tree) -> np.ndarray:
    """The centres, at right angles to the corpus's mean, so that they score texts as if those were centred too."""
    centres_CD = _centres(centred(vectors_ND), names_CD, chances_NC, tree)
    mean_D = unit(vectors_ND.mean(0))
    return unit(centres_CD - np.outer(centres_CD @ mean_D, mean_D))
