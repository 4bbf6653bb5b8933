"""What a report says about some results. Its memory grows with the labels, and not with the documents."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix, triu

from pipeline.reports.picks import PICK, Picks
from tars_model.decisions import MULTI_LABEL_THRESHOLD, Decider
from tars_model.scores import Status
from tars_model.tags import Tags

BINS = 20
MOST_EXAMPLES, EXAMPLES_IN_ALL = 5, 3000
# Picks that turn out to be the same text are dropped, so more are kept than shown.
SPARE = 3
TOGETHER_SHARE, FEWEST_TOGETHER = 0.9, 3
MOST_FIRING, MOST_PAIRS = 30, 2_000_000


class Twins(NamedTuple):
    first: int
    second: int
    both: int
    either: int


class Survey:
    def __init__(self, decider: Decider, review_rows: int = 0) -> None:
        labels, self.decider = len(decider.catalog), decider
        self.statuses, self.unlabelled = np.zeros(len(Status), np.int64), 0
        self.counts, self.score_sums = np.zeros(labels, np.int64), np.zeros(labels)
        self.best_scores = np.full(labels, np.nan)
        # Of each label's kept scores, and of each document's best: where nothing was chosen, and where it was.
        self.histograms, self.best_histogram = np.zeros((labels, 2, BINS), np.int64), np.zeros((2, BINS), np.int64)
        self.examples = int(np.clip(EXAMPLES_IN_ALL // labels, 1, MOST_EXAMPLES))
        self.surest, self.doubtful = (
            Picks(labels, SPARE * self.examples, SPARE * labels * self.examples) for _ in "12"
        )
        self.for_review = Picks(labels, SPARE * review_rows, SPARE * review_rows) if review_rows else None
        self.firing, self.pairs = np.zeros(labels, np.int64), csr_matrix((labels, labels), dtype=np.int64)

    @property
    def documents(self) -> int:
        return int(self.statuses.sum())

    @property
    def scored(self) -> int:
        return int(self.statuses[: Status.TRUNCATED + 1].sum())

    def add(self, tags: Tags, file: int = 0, start: int = 0) -> None:
        """`file` and `start` say where the first of these documents is."""
        rows, labels, scores = tags.scored
        self.statuses += np.bincount(tags.status, minlength=len(Status))
        self.unlabelled += int((tags.status <= Status.TRUNCATED).sum()) - len(np.unique(tags.chosen.rows))
        self.counts += np.bincount(tags.chosen.positions, minlength=len(self.counts))
        self.score_sums += np.bincount(labels, scores * tags.is_chosen, len(self.counts))
        np.fmax.at(self.best_scores, labels, scores.astype(float))
        bins, is_best = np.minimum(scores * BINS, BINS - 1).astype(int), np.diff(rows, prepend=-1) > 0
        np.add.at(self.histograms, (labels, tags.is_chosen.astype(int), bins), 1)
        np.add.at(self.best_histogram, (np.isin(rows[is_best], tags.chosen.rows).astype(int), bins[is_best]), 1)
        self._pick(tags, file, start)
        self._count_pairs(tags)

    def _pick(self, tags: Tags, file: int, start: int) -> None:
        """Doubt is nearness to the threshold where each label stands alone, and otherwise to the runner-up."""
        (rows, labels, scores), decider = tags.scored, self.decider
        groups = rows * len(decider.catalog.tasks) + decider.task_numbers[labels]
        order = np.argsort(groups, kind="stable")
        goes_on = np.diff(groups[order], append=-1) == 0
        places = np.arange(len(order)) if decider.rule.multi_label else np.flatnonzero(~np.roll(goes_on, 1))
        cells, following = order[places], order[np.minimum(places + 1, len(order) - 1)]
        picks, has_rival = np.zeros(len(cells), PICK), goes_on[places] & (not decider.rule.multi_label)
        picks["label"], picks["score"], picks["file"], picks["row"] = (
            labels[cells],
            scores[cells],
            file,
            rows[cells] + start,
        )
        picks["rival"], picks["rival_score"] = np.where(has_rival, labels[following], -1), has_rival * scores[following]
        picks["key"] = np.abs(
            picks["score"] - (decider.thresholds[labels[cells]] if decider.rule.multi_label else picks["rival_score"])
        )
        if self.for_review:
            self.for_review.add(picks)
        chosen = picks[tags.is_chosen[cells]]
        self.doubtful.add(chosen)
        chosen["key"] = -chosen["score"]
        self.surest.add(chosen)

    def _count_pairs(self, tags: Tags) -> None:
        """Where one label wins, a rival that also scores as true counts as firing."""
        rows, labels, scores = tags.scored
        fires = tags.is_chosen | (scores >= np.maximum(self.decider.thresholds[labels], MULTI_LABEL_THRESHOLD))
        fires &= np.arange(len(rows)) - np.searchsorted(rows, rows) < MOST_FIRING
        fired = csr_matrix(
            (np.ones(fires.sum(), np.int64), (rows[fires], labels[fires])), (len(tags), len(self.counts))
        )
        self.firing += np.bincount(labels[fires], minlength=len(self.counts))
        self.pairs += triu(fired.T @ fired, 1, "csr")
        if self.pairs.nnz > MOST_PAIRS:
            self.pairs.data[self._shares()[1] < TOGETHER_SHARE / 2] = 0
            self.pairs.eliminate_zeros()

    def _shares(self) -> tuple[np.ndarray, np.ndarray]:
        """For each counted pair: on how many documents either fires, and the share of those on which both do."""
        pairs = self.pairs.tocoo()
        either = self.firing[pairs.row] + self.firing[pairs.col] - pairs.data
        return either, pairs.data / either

    def twins(self) -> list[Twins]:
        """Labels that all but always fire together, the commonest first."""
        pairs, (either, shares) = self.pairs.tocoo(), self._shares()
        found = np.flatnonzero((shares >= TOGETHER_SHARE) & (pairs.data >= FEWEST_TOGETHER))
        found = found[np.argsort(-pairs.data[found], kind="stable")]
        return [
            Twins(*map(int, row))
            for row in zip(pairs.row[found], pairs.col[found], pairs.data[found], either[found], strict=True)
        ]
