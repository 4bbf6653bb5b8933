"""Describes a catalog's tree by the positions of its labels.

An array's name ends with its shape: N rows, C nodes, and L leaves.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# In the evidence for a leaf, this share is its own, and the rest is the mean over its path.
OWN_SHARE = 0.5


class Tree:
    """A tree, or several, whose nodes are the positions of a catalog's labels."""

    def __init__(self, paths: Sequence[Sequence[int]]) -> None:
        """Take, for each node, the nodes from its root down to itself."""
        self.paths = paths
        self.depths = np.array([len(path) for path in paths])
        self.parents = np.array([path[-2] if len(path) > 1 else -1 for path in paths])
        self.leaves = np.setdiff1d(np.arange(len(paths)), self.parents)

    @property
    def first_fork(self) -> np.ndarray:
        """Return the nodes of the highest level that has several, which is the roots unless there is only one."""
        return np.flatnonzero(self.depths == np.argmax(np.bincount(self.depths) > 1))

    def with_ancestors(self, nodes: Iterable[int]) -> list[int]:
        """Return the nodes and all their ancestors, each node before its own ancestors."""
        nodes = self.tips(nodes)
        return list(dict.fromkeys([*nodes, *(above for node in nodes for above in reversed(self.paths[node]))]))

    def tips(self, nodes: Iterable[int]) -> list[int]:
        """Return the nodes that are not an ancestor of another of them."""
        distinct = list(dict.fromkeys(nodes))
        above = {ancestor for node in distinct for ancestor in self.paths[node][:-1]}
        return [node for node in distinct if node not in above]

    def below(self, nodes: Iterable[int]) -> np.ndarray:
        """Return all nodes under the deepest of these. A row with these labels says nothing about them."""
        tips = self.tips(nodes)
        return np.setdiff1d(self.descendants[tips].indices, tips) if tips else np.zeros(0, np.int64)

    def are_related(self, first: int, second: int) -> bool:
        """Tell whether two nodes are the same, or one is an ancestor of the other."""
        return first in self.paths[second] or second in self.paths[first]

    @cached_property
    def descendants(self) -> csr_array:
        """Return a matrix of nodes × nodes, with 1 where the column is the row's node or lies under it."""
        from scipy.sparse import csr_array  # flat catalogs are scored without SciPy

        columns = np.repeat(np.arange(len(self.paths)), self.depths)
        ones = np.ones(len(columns), np.float32)
        return csr_array((ones, (np.concatenate(self.paths), columns)), shape=(len(self.paths),) * 2)

    @cached_property
    def leaves_under_CL(self) -> csr_array:
        """Return a matrix with 1 where a leaf is the row's node or lies under it."""
        return self.descendants[:, self.leaves]

    @cached_property
    def path_weights_LC(self) -> csr_array:
        """Return the weights that turn a value for each node into the evidence for each leaf."""
        weights = self.leaves_under_CL.T.tocoo()
        is_own = weights.col == self.leaves[weights.row]
        weights.data = ((1 - OWN_SHARE) / self.depths[self.leaves[weights.row]] + OWN_SHARE * is_own).astype(np.float32)
        return weights.tocsr()

    def summed_upward(self, values_NL: np.ndarray) -> np.ndarray:
        """Return, for each node, the sum of the values of its leaves."""
        return (self.leaves_under_CL @ values_NL.T).T

    def leaf_evidence(self, scores_NC: np.ndarray) -> np.ndarray:
        """Return each leaf's weighted mean of the logits along its path, or -inf where a score is missing."""
        scores_NC = scores_NC.clip(1e-30, 1 - 1e-7)
        logits_NC = np.log(scores_NC) - np.log1p(-scores_NC)
        return np.nan_to_num((self.path_weights_LC @ logits_NC.T).T, nan=-np.inf)
