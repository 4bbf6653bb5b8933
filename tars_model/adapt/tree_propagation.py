"""Label propagation in a tree. Most leaves get only a text or two, so each also learns from its ancestors' texts.

Here C counts all nodes, and L the leaves.
"""

import numpy as np
from scipy.special import softmax

from tars_model.adapt.embedding import Embedding
from tars_model.adapt.graph import centred, unit
from tars_model.adapt.propagation import Evidence
from tars_model.adapt.recipe import Recipe
from tars_model.catalog.tree import Tree


def propagate_to_leaves(embedding: Embedding, known: Evidence, tree: Tree, recipe: Recipe) -> np.ndarray:
    """Return, for each text, the probability that each leaf is its one leaf."""
    texts_ND = centred(embedding.vectors_ND)
    centroids_CD = centred(embedding.names_CD)
    for _ in range(recipe.tree_rounds + 1):
        logits_NL = recipe.sharpness * texts_ND @ (tree.path_weights_LC @ centroids_CD).T
        leaves_NL = _with_evidence(softmax(logits_NL, 1), known)
        # Halfway to equal shares, so that a name which attracts everything gives some of it up.
        leaves_NL /= np.sqrt(leaves_NL.mean(0)).clip(1e-9)
        leaves_NL = _with_evidence(embedding.graph_NN @ (leaves_NL / leaves_NL.sum(1, keepdims=True)), known)
        centroids_CD = node_centroids(texts_ND, embedding.names_CD, tree.summed_upward(leaves_NL), tree, recipe)
    return leaves_NL


def node_centroids(
    texts_ND: np.ndarray, names_CD: np.ndarray, probabilities_NC: np.ndarray, tree: Tree, recipe: Recipe
) -> np.ndarray:
    """Return each node's name, moved toward the mean of its centred texts."""
    means_CD = probabilities_NC.T @ texts_ND / (probabilities_NC.sum(0)[:, None] + recipe.tree_halfway)
    weights_C1 = np.full((len(names_CD), 1), recipe.inner_node_weight, np.float32)
    weights_C1[tree.leaves] = recipe.leaf_weight
    return unit(centred(names_CD) + weights_C1 * means_CD)


def _with_evidence(leaves_NL: np.ndarray, known: Evidence) -> np.ndarray:
    leaves_NL[known.rows_K] = softmax(np.log(leaves_NL[known.rows_K].clip(1e-12)) + known.logits_KC, axis=1)
    return leaves_NL
