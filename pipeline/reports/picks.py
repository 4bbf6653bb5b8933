"""Keep the few documents that are worth showing, while all of them stream past."""

import numpy as np

from tars_model.decisions.decider import Decider
from tars_model.decisions.tags import Tags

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


def closest_calls(tags: Tags, decider: Decider, file: int, start: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a pick for each decision about each document, and whether its label was chosen.

    In a task of several labels, each label is a decision, and its key is the distance to its threshold. Any other task
    is one decision, and its key is the distance to the runner-up.
    """
    rows, labels, scores = tags.scored
    groups = rows * len(decider.catalog.tasks) + decider.task_numbers[labels]
    # A scale's grade or a catch-all may be chosen without the best score.
    order = np.argsort(2 * groups + ~tags.is_chosen, kind="stable")
    is_multi = decider.is_multi[labels[order]]
    goes_on = (np.diff(groups[order], append=-1) == 0) & ~is_multi
    indices = np.flatnonzero(~np.roll(goes_on, 1))
    cells = order[indices]
    following = order[np.minimum(indices + 1, len(order) - 1)]
    picks = np.zeros(len(cells), PICK)
    picks["label"] = labels[cells]
    picks["score"] = scores[cells]
    picks["file"] = file
    picks["row"] = rows[cells] + start
    picks["rival"] = np.where(goes_on[indices], labels[following], -1)
    picks["rival_score"] = goes_on[indices] * scores[following]
    bars = np.where(is_multi[indices], decider.thresholds[labels[cells]], picks["rival_score"])
    picks["key"] = np.abs(picks["score"] - bars)
    return picks, tags.is_chosen[cells]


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
    """A keeper of a uniform sample of the documents."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.kept = np.zeros(0, PICK)
        self.generator = np.random.default_rng(0)

    def add(self, picks: np.ndarray) -> None:
        """Consider more documents, each by its first pick."""
        documents = picks[np.unique(picks["row"], return_index=True)[1]]
        documents["key"] = self.generator.random(len(documents))
        if len(self.kept) == self.total:
            documents = documents[documents["key"] <= self.kept["key"][-1]]
        self.kept = np.sort(np.concatenate([self.kept, documents]), order=["key", "file", "row"])[: self.total]
