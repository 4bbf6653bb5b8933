"""Choose labels in a tree. Arrays are texts × nodes, and a node that was not scored is NaN."""

from typing import NamedTuple

import numpy as np

from tars_model.catalog.tree import Tree


class BranchChoice(NamedTuple):
    """The nodes that each text gets, and the nodes whose scores explain that choice."""

    is_chosen: np.ndarray
    is_shown: np.ndarray


def choose_one_path(tree: Tree, scores: np.ndarray, thresholds: np.ndarray, id_ranks: np.ndarray) -> BranchChoice:
    """Choose the deepest node that reaches its threshold on the path to the best leaf. A tie goes to the first id."""
    by_id = np.argsort(id_ranks[tree.leaves])
    best_leaves = tree.leaves[by_id[tree.leaf_evidence(scores)[:, by_id].argmax(1)]]
    is_best = np.zeros(scores.shape, bool)
    is_best[np.arange(len(scores)), best_leaves] = True
    is_on_path = _with_ancestors(tree, is_best) & np.isfinite(scores)
    depths = np.where(is_on_path & (scores >= thresholds), tree.depths, 0)
    return BranchChoice((depths > 0) & (depths == depths.max(1, keepdims=True)), is_on_path)


def choose_every_path(tree: Tree, scores: np.ndarray, thresholds: np.ndarray) -> BranchChoice:
    """Choose every node that reaches its threshold, together with its ancestors."""
    is_chosen = _with_ancestors(tree, scores >= thresholds) & np.isfinite(scores)
    return BranchChoice(is_chosen, is_chosen)


def _with_ancestors(tree: Tree, is_marked: np.ndarray) -> np.ndarray:
    return (tree.descendants @ is_marked.T.astype(np.float32)).T > 0


def promising_nodes(tree: Tree, scores: np.ndarray, id_ranks: np.ndarray, count: int) -> np.ndarray:
    """Return `count` nodes for each text: the path to its best leaf, then that to its second, and so on."""
    by_id = np.argsort(id_ranks[tree.leaves])
    best_first = by_id[np.argsort(-tree.leaf_evidence(scores)[:, by_id], kind="stable")[:, :count]]
    picked = []
    for leaves in tree.leaves[best_first].tolist():
        nodes = dict.fromkeys(node for leaf in leaves for node in tree.paths[leaf])
        picked.append(list(nodes)[:count])
    return np.array(picked)
