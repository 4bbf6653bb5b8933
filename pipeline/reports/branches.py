"""Count a tree's documents, branch by branch."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from tars_model import Label
from tars_model.decisions.decider import Decider

MOST_BRANCHES = 5000


@dataclass
class Branch:
    """A node of the tree, with its counts and those of its children that have documents."""

    label: Label
    # With this label or one under it, and of those the ones that got none under it.
    documents: int
    stopped_here: int
    children: list[Branch] = field(default_factory=list)


def count_branches(decider: Decider, counts: np.ndarray) -> list[Branch]:
    """Return the roots that have documents, the largest first. `counts` has how often each label was chosen."""
    tree = decider.catalog.tree
    if not tree:
        return []
    # With several labels a document, the ancestors are among the chosen ones already.
    totals = counts if decider.multi_label else tree.descendants.astype(np.int64) @ counts
    stopped = np.zeros_like(counts) if decider.multi_label else counts
    roots: list[Branch] = []
    branches: dict[int, Branch] = {}
    for node in np.lexsort((tree.depths, -totals))[: min(MOST_BRANCHES, np.count_nonzero(totals))].tolist():
        branches[node] = Branch(decider.catalog.labels[node], int(totals[node]), int(stopped[node]))
        parent = branches.get(tree.parents[node])
        (parent.children if parent else roots).append(branches[node])
    return roots
