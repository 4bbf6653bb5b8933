"""Says in a few phrases what the documents that got no label are about."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tars_model.adapt.groups import find_groups

TEXTS_PER_GROUP = 15
MOST_GROUPS = 12
GROUPS_SHOWN = 5
PHRASES_SHOWN = 4


@dataclass(frozen=True)
class Leftover:
    """A leftover is a group of documents with no label: its share of all documents, and its telling phrases."""

    share: float
    phrases: list[str]


def largest_leftovers(counts: Mapping[str, int], vectors_ND: np.ndarray | None, share: float) -> list[Leftover]:
    """Return the largest groups in a random sample of the documents with no label, which are `share` of all.

    `counts` says how often the sample has each text. Without the texts' vectors, their words decide.
    """
    if len(counts) < TEXTS_PER_GROUP:
        return []
    groups = find_groups(list(counts), vectors_ND, min(len(counts) // TEXTS_PER_GROUP, MOST_GROUPS))
    counts_N = np.array(list(counts.values()))
    leftovers = [
        Leftover(float(share * counts_N[group.rows].sum() / counts_N.sum()), group.phrases[:PHRASES_SHOWN])
        for group in groups
        if group.phrases
    ]
    return sorted(leftovers, key=lambda leftover: -leftover.share)[:GROUPS_SHOWN]
