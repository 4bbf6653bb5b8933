"""Decisions in a tree. Each node has a score of its own, and is NaN without one. Arrays are texts × nodes."""

from typing import NamedTuple

import numpy as np

from tars_model.catalog.tree import Tree


class BranchChoice(NamedTuple):
    is_chosen: np.ndarray
    # Those whose scores explain the choice, and so are kept.
    is_shown: np.ndarray


def choose_one_path(tree: Tree, scores: np.ndarray, thresholds: np.ndarray, id_ranks: np.ndarray) -> BranchChoice:
    """The deepest node that reaches its threshold, on the path to the best leaf. A tie goes to the first id."""
    by_id = np.argsort(id_ranks[tree.leaves])
    best_leaves = tree.leaves[by_id[tree.leaf_evidence(scores)[:, by_id].argmax(1)]]
    is_best = np.zeros(scores.shape, bool)
    is_best[np.arange(len(scores)), best_leaves] = True
    is_on_path = _with_ancestors(tree, is_best) & np.isfinite(scores)
    depths = np.where(is_on_path & (scores >= thresholds), tree.depths, 0)
    return BranchChoice((depths > 0) & (depths == depths.max(1, keepdims=True)), is_on_path)


def choose_every_path(tree: Tree, scores: np.ndarray, thresholds: np.ndarray) -> BranchChoice:
    is_chosen = _with_ancestors(tree, scores >= thresholds) & np.isfinite(scores)
    return BranchChoice(is_chosen, is_chosen)


def _with_ancestors(tree: Tree, is_marked: np.ndarray) -> np.ndarray:
    return (tree.descendants @ is_marked.T.astype(np.float32)).T > 0


def promising_nodes(tree: Tree, scores: np.ndarray, id_ranks: np.ndarray, count: int) -> np.ndarray:
    """For each text, `count` nodes: the path to its best leaf, then that to its second, and so on."""
    by_id = np.argsort(id_ranks[tree.leaves])
    best_first = by_id[np.argsort(-tree.leaf_evidence(scores)[:, by_id], kind="stable")[:, :count]]
    picked = []
    for leaves in tree.leaves[best_first].tolist():
        nodes = dict.fromkeys(node for leaf in leaves for node in tree.paths[leaf])
        picked.append(list(nodes)[:count])
    return np.array(picked)
