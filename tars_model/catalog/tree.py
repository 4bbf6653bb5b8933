"""A catalog's tree, over the positions of its labels. Shapes end names: N rows, C nodes, and L of those leaves."""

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
    def __init__(self, paths: Sequence[Sequence[int]]) -> None:
        """For each node, the nodes from its root down to itself."""
        self.paths = paths
        self.depths = np.array([len(path) for path in paths])
        self.parents = np.array([path[-2] if len(path) > 1 else -1 for path in paths])
        self.leaves = np.setdiff1d(np.arange(len(paths)), self.parents)

    @property
    def first_fork(self) -> np.ndarray:
        """The highest level that has a choice: the roots, unless there is only one."""
        return np.flatnonzero(self.depths == np.argmax(np.bincount(self.depths) > 1))

    def with_ancestors(self, nodes: Iterable[int]) -> list[int]:
        """Each node comes before its own ancestors."""
        nodes = self.tips(nodes)
        return list(dict.fromkeys([*nodes, *(above for node in nodes for above in reversed(self.paths[node]))]))

    def tips(self, nodes: Iterable[int]) -> list[int]:
        """Those that are not above another of them."""
        distinct = list(dict.fromkeys(nodes))
        above = {ancestor for node in distinct for ancestor in self.paths[node][:-1]}
        return [node for node in distinct if node not in above]

    def below(self, nodes: Iterable[int]) -> np.ndarray:
        """What a row with these labels leaves open: all that is under its deepest ones."""
        tips = self.tips(nodes)
        return np.setdiff1d(self.descendants[tips].indices, tips) if tips else np.zeros(0, np.int64)

    def are_related(self, first: int, second: int) -> bool:
        return first in self.paths[second] or second in self.paths[first]

    @cached_property
    def descendants(self) -> csr_array:
        """Nodes × nodes: 1 where the column is the row's node, or under it."""
        from scipy.sparse import csr_array  # flat catalogs are scored without SciPy

        columns = np.repeat(np.arange(len(self.paths)), self.depths)
        ones = np.ones(len(columns), np.float32)
        return csr_array((ones, (np.concatenate(self.paths), columns)), shape=(len(self.paths),) * 2)

    @cached_property
    def leaves_under_CL(self) -> csr_array:
        return self.descendants[:, self.leaves]

    @cached_property
    def path_weights_LC(self) -> csr_array:
        """Turns a value for each node into the evidence for each leaf."""
        weights = self.leaves_under_CL.T.tocoo()
        is_own = weights.col == self.leaves[weights.row]
        weights.data = ((1 - OWN_SHARE) / self.depths[self.leaves[weights.row]] + OWN_SHARE * is_own).astype(np.float32)
        return weights.tocsr()

    def summed_upward(self, values_NL: np.ndarray) -> np.ndarray:
        """For each node, the sum over its leaves."""
        return (self.leaves_under_CL @ values_NL.T).T

    def leaf_evidence(self, scores_NC: np.ndarray) -> np.ndarray:
        """It is -inf for a leaf whose path lacks a score."""
        scores_NC = scores_NC.clip(1e-30, 1 - 1e-7)
        logits_NC = np.log(scores_NC) - np.log1p(-scores_NC)
        return np.nan_to_num((self.path_weights_LC @ logits_NC.T).T, nan=-np.inf)
