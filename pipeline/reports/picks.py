"""The few documents that are worth showing, kept while all of them stream past."""

import numpy as np

# `rival` is the label that came next, or -1. Of two picks, the one with the smaller `key` is shown first.
PICK = np.dtype(
    [
        ("label", "i8"),
        ("key", "f4"),
        ("score", "f4"),
        ("rival", "i8"),
        ("rival_score", "f4"),
        ("file", "i8"),
        ("row", "i8"),
    ]
)


class ExamplePicker:
    """Each label's first few, and no more than `total`: every label's first, then every label's second, and so on."""

    def __init__(self, labels: int, per_label: int, total: int) -> None:
        self.per_label = per_label
        self.total = total
        self.kept = np.zeros(0, PICK)
        self.bounds = np.full(labels, np.inf)

    def add(self, picks: np.ndarray) -> None:
        picks = np.concatenate([self.kept, picks[picks["key"] < self.bounds[picks["label"]]]])
        picks = picks[np.lexsort((picks["score"], picks["key"], picks["label"]))]
        # Copies of one text score alike, and would crowd out all others.
        alike = picks[["label", "key", "score", "rival_score"]]
        picks = np.delete(picks, np.flatnonzero(alike[1:] == alike[:-1]) + 1)
        ranks = np.arange(len(picks)) - np.searchsorted(picks["label"], picks["label"])
        last = picks[ranks == self.per_label - 1]
        self.bounds[last["label"]] = last["key"]
        order = np.lexsort((picks["key"], ranks))
        self.kept = picks[order[ranks[order] < self.per_label][: self.total]]
