"""A task in which each text has one leaf of a tree, and all the nodes above it. Its choices are all nodes."""

import numpy as np

from tars_model.adapt.embedding import Embedding
from tars_model.adapt.graph import unit
from tars_model.adapt.propagation import example_evidence
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.regression import softmax_regression
from tars_model.adapt.tasks.base import Features, Fitted, Inferred, Known, Task, Weights, odds_shares
from tars_model.adapt.tree_propagation import node_centroids, propagate_to_leaves
from tars_model.catalog.tree import Tree

MOST_CELLS_TO_FIT = 1 << 19


class TreeTask(Task):
    """A task in which each text has one leaf of a tree, and all the nodes above it."""

    # A node's score stands by itself, and the tree's own rule chooses the path.
    is_exclusive = False
    # A tree has far more leaves than the teacher gives answers, and few texts for each.
    learns_from_answers = False
    has_close_neighbours = False

    def __init__(self, tree: Tree) -> None:
        super().__init__(np.arange(len(tree.paths)))
        self.tree = tree

    def offered(self, embedding: Embedding, must_teach: bool, recipe: Recipe) -> np.ndarray:
        """Return the leaves whose names are nearest."""
        nearest_first = np.argsort(-embedding.nearness(self.labels)[:, self.tree.leaves], kind="stable")
        return self.tree.leaves[nearest_first[:, : recipe.many_offered]]

    def check(self, embedding: Embedding, known: Known, recipe: Recipe) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the corpus's and the teacher's probabilities for the nodes at which the tree first forks."""
        if len(self.tree.leaves) == 1:
            return None
        ours_NC = self.infer(embedding, known.without_examples(), recipe).probabilities_NC
        teachers_AC = self.tree.summed_upward(odds_shares(known.scores_AC[:, self.tree.leaves]))
        return ours_NC[known.answer_rows_A][:, self.tree.first_fork], teachers_AC[:, self.tree.first_fork]

    def infer(self, embedding: Embedding, known: Known, recipe: Recipe) -> Inferred:
        """Propagate the leaves, and sum them upward. An example of an inner node may have any leaf under it."""
        allowed_KC = known.true_KC.copy()
        for allowed_C in allowed_KC:
            allowed_C[self.tree.below(np.flatnonzero(allowed_C).tolist())] = 1
        has_label_K = allowed_KC.any(1)
        allowed_KL = allowed_KC[has_label_K][:, self.tree.leaves]
        evidence = example_evidence(known.example_rows_K[has_label_K], allowed_KL, recipe)
        probabilities_NC = self.tree.summed_upward(propagate_to_leaves(embedding, evidence, self.tree, recipe))
        probabilities_NC[known.example_rows_K[~has_label_K]] = 0
        return Inferred(probabilities_NC.clip(0, 1), None, has_fair_examples=True)

    def fit(self, features: Features, inferred: Inferred, recipe: Recipe) -> Fitted:
        """Score each node by the cosine with its centroid. A fitted vector would forget its name, which most need."""
        targets_NC = inferred.probabilities_NC
        centroids_CD = node_centroids(unit(features.vectors_ND), features.names_CD, targets_NC, self.tree, recipe)
        rows = max(1, MOST_CELLS_TO_FIT // len(centroids_CD))
        logits_R1 = recipe.sharpness * (features.vectors_ND[:rows] @ centroids_CD.T).reshape(-1, 1)
        targets_R = targets_NC[:rows].ravel()
        slope_12, bias_2 = softmax_regression(logits_R1, np.column_stack([targets_R, 1 - targets_R]), 1)
        slope = recipe.sharpness * (slope_12[0, 0] - slope_12[0, 1])
        no_words_UC = np.zeros((features.words_NU.shape[1], len(centroids_CD)), np.float32)
        bias_C = np.full(len(centroids_CD), bias_2[0] - bias_2[1])
        return Fitted(Weights(slope * centroids_CD.T, no_words_UC, bias_C), np.zeros(len(centroids_CD)))
