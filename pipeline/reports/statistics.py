"""Gather what a report says about some results, in memory that grows with the labels and not with the documents."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix, triu

from pipeline.reports.picks import ExamplePicker, RandomPicker, closest_calls
from tars_model.decisions.decider import Decider
from tars_model.decisions.rule import MULTI_LABEL_THRESHOLD
from tars_model.decisions.scores import Status
from tars_model.decisions.tags import Tags

BINS = 20
MOST_EXAMPLES = 5
EXAMPLES_IN_ALL = 3000
# Picks that turn out to be the same text are dropped, so more are kept than shown.
SPARE = 3
TOGETHER_SHARE = 0.9
FEWEST_TOGETHER = 3
MOST_POSITIVES = 30
MOST_PAIRS = 2_000_000


class LabelCooccurrence(NamedTuple):
    """Two labels, with the number of documents on which both fire and on which either does."""

    first: int
    second: int
    both: int
    either: int


class ScoreStatistics:
    """The counts, histograms and examples of some results, added up a part at a time."""

    def __init__(self, decider: Decider, for_review: ExamplePicker | RandomPicker | None = None) -> None:
        labels = len(decider.catalog)
        self.decider = decider
        self.statuses = np.zeros(len(Status), np.int64)
        self.unlabelled = 0
        self.counts = np.zeros(labels, np.int64)
        self.score_sums = np.zeros(labels)
        self.best_scores = np.full(labels, np.nan)
        # Of each label's kept scores, and of each document's best: where nothing was chosen, and where it was.
        self.histograms = np.zeros((labels, 2, BINS), np.int64)
        self.best_histogram = np.zeros((2, BINS), np.int64)
        self.examples = int(np.clip(EXAMPLES_IN_ALL // labels, 1, MOST_EXAMPLES))
        self.surest = ExamplePicker(labels, SPARE * self.examples, SPARE * labels * self.examples)
        self.doubtful = ExamplePicker(labels, SPARE * self.examples, SPARE * labels * self.examples)
        self.for_review = for_review
        self.firing_scores = np.maximum(decider.thresholds, MULTI_LABEL_THRESHOLD)
        for grades in decider.catalog.scales.values():  # neighbouring grades are meant to score alike
            self.firing_scores[grades] = np.inf
        self.positive_counts = np.zeros(labels, np.int64)
        self.pairs = csr_matrix((labels, labels), dtype=np.int64)

    @property
    def documents(self) -> int:
        """Return the number of documents so far."""
        return int(self.statuses.sum())

    @property
    def scored(self) -> int:
        """Return the number of documents that have scores."""
        return int(self.statuses[: Status.TRUNCATED + 1].sum())

    @property
    def never_chosen(self) -> np.ndarray:
        """Return the labels that no document got. In a tree, a node counts as chosen with any under it."""
        tree = self.decider.catalog.tree
        return np.flatnonzero((tree.descendants @ self.counts if tree else self.counts) == 0)

    def add(self, tags: Tags, file: int = 0, start: int = 0) -> None:
        """Count more documents. `file` and `start` say where the first of them is."""
        tags = tags.as_rivals(self.decider)
        rows, labels, scores = tags.scored
        self.statuses += np.bincount(tags.status, minlength=len(Status))
        self.unlabelled += int((tags.status <= Status.TRUNCATED).sum()) - len(np.unique(tags.chosen.rows))
        self.counts += np.bincount(tags.chosen.positions, minlength=len(self.counts))
        self.score_sums += np.bincount(labels, scores * tags.is_chosen, len(self.counts))
        np.fmax.at(self.best_scores, labels, scores.astype(float))
        bins = np.minimum(scores * BINS, BINS - 1).astype(int)
        is_best = np.diff(rows, prepend=-1) > 0
        np.add.at(self.histograms, (labels, tags.is_chosen.astype(int), bins), 1)
        np.add.at(self.best_histogram, (np.isin(rows[is_best], tags.chosen.rows).astype(int), bins[is_best]), 1)
        self._pick(tags, file, start)
        self._count_pairs(tags)

    def _pick(self, tags: Tags, file: int, start: int) -> None:
        """Offer the documents as examples."""
        picks, is_chosen = closest_calls(tags, self.decider, file, start)
        if self.for_review:
            self.for_review.add(picks)
        chosen = picks[is_chosen]
        self.doubtful.add(chosen)
        chosen["key"] = -chosen["score"]
        self.surest.add(chosen)

    def _count_pairs(self, tags: Tags) -> None:
        """Count the labels that fire together. Where one label wins, a rival that scores as true fires too."""
        rows, labels, scores = tags.scored
        is_positive = tags.is_chosen | (scores >= self.firing_scores[labels])
        is_positive &= np.arange(len(rows)) - np.searchsorted(rows, rows) < MOST_POSITIVES
        positives = csr_matrix(
            (np.ones(is_positive.sum(), np.int64), (rows[is_positive], labels[is_positive])),
            (len(tags), len(self.counts)),
        )
        self.positive_counts += np.bincount(labels[is_positive], minlength=len(self.counts))
        self.pairs += triu(positives.T @ positives, 1, "csr")
        if self.pairs.nnz > MOST_PAIRS:
            self.pairs.data[self._shares()[1] < TOGETHER_SHARE / 2] = 0
            self.pairs.eliminate_zeros()

    def _shares(self) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each counted pair, on how many documents either fires, and on what share of those both do."""
        pairs = self.pairs.tocoo()
        either = self.positive_counts[pairs.row] + self.positive_counts[pairs.col] - pairs.data
        return either, pairs.data / either

    def cooccurrences(self) -> list[LabelCooccurrence]:
        """Return the pairs of labels that nearly always fire together, the commonest first."""
        pairs = self.pairs.tocoo()
        either, shares = self._shares()
        found = np.flatnonzero((shares >= TOGETHER_SHARE) & (pairs.data >= FEWEST_TOGETHER))
        if tree := self.decider.catalog.tree:  # a node always fires with its ancestors
            found = found[[not tree.are_related(pairs.row[at], pairs.col[at]) for at in found]]
        found = found[np.argsort(-pairs.data[found], kind="stable")]
        return [
            LabelCooccurrence(*map(int, row))
            for row in zip(pairs.row[found], pairs.col[found], pairs.data[found], either[found], strict=True)
        ]
