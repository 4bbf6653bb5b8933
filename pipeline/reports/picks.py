"""Keep the few documents that are worth showing, while all of them stream past."""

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
    """A keeper of the picks with the smallest keys, `per_label` for each label and `total` in all.

    They are in turns: every label's first, then every label's second, and so on.
    """

    def __init__(self, labels: int, per_label: int, total: int) -> None:
        self.per_label = per_label
        self.total = total
        self.kept = np.zeros(0, PICK)
        self.bounds = np.full(labels, np.inf)

    def add(self, picks: np.ndarray) -> None:
        """Consider more picks."""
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


class RandomPicker:
    """A keeper of a uniform sample of the documents, and of the surest document of each label."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.kept = np.zeros(0, PICK)
        self.one_of_each_label = np.zeros(0, PICK)
        self.generator = np.random.default_rng(0)

    def add(self, picks: np.ndarray) -> None:
        """Consider more documents, each by its first pick."""
        documents = picks[np.unique(picks["row"], return_index=True)[1]]
        documents["key"] = self.generator.random(len(documents))
        self.kept = np.sort(np.concatenate([self.kept, documents]), order=["key", "file", "row"])[: self.total]
        by_score = np.sort(np.concatenate([self.one_of_each_label, documents]), order="score")[::-1]
        self.one_of_each_label = by_score[np.unique(by_score["label"], return_index=True)[1]]
