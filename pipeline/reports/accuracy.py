"""Count what a page shows when the true labels are known: the confusions, and precision against coverage."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.reports.charts import precision_chart
from tars_model.decisions.candidates import Candidates
from tars_model.decisions.decider import Decider
from tars_model.decisions.judging import LabelLists, in_labelled_tasks, in_true_terms
from tars_model.decisions.metrics import MetricCounts, Metrics
from tars_model.decisions.tags import Tags

NO_LABEL = -1
MOST_MATRIX_LABELS = 30
MOST_CONFUSIONS = 10
EXAMPLES_EACH = 3
# More of a text than a page quotes.
KEPT_CHARACTERS = 1000
CHART_POINTS = 300
TABLE_POINTS = 10
# Scores are counted in bins of equal width in log-odds, so that those near 0 and 1 stay apart.
BINS_PER_LOGIT = 1024
LARGEST_LOGIT = 20


class Confusion(NamedTuple):
    """A true label that was taken for another, with a few of those documents' texts."""

    true: int
    chosen: int
    documents: int
    texts: list[str]


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    """The figures of an evaluation, as the page's templates read them."""

    metrics: Metrics
    # The matrix's rows and columns: all labels, or of a large catalog those with the most mistakes.
    axis: list[int]
    cells: Counter[tuple[int, int]]
    totals: Counter[int]
    confusions: list[Confusion]
    # Rows of threshold, precision and coverage.
    points: np.ndarray
    chart: str | None


class AccuracyCounts:
    """The counts behind `Accuracy`, added up a batch at a time in memory that depends only on the catalog."""

    def __init__(self, decider: Decider) -> None:
        self.decider = decider
        self.counts = MetricCounts(decider.catalog, decider.rule.multi_label)
        self.cells = Counter[tuple[int, int]]()
        self.examples = defaultdict[tuple[int, int], list[str]](list)
        # For each bin, highest scores first: its candidates, those that are right, and those that lead their document.
        self.passed, self.right, self.covered = np.zeros((3, 2 * LARGEST_LOGIT * BINS_PER_LOGIT + 1), np.int64)
        self.lowest_scores = np.ones(len(self.passed))

    def add(self, tags: Tags, true: LabelLists, texts: pa.Array) -> None:
        """Count some more documents."""
        catalog = self.decider.catalog
        predicted = in_labelled_tasks(catalog, true, tags.label_lists())
        self.counts.add(true, predicted)
        for row, (own, chosen) in enumerate(zip(true, in_true_terms(catalog, true, predicted), strict=True)):
            for cell in _cells(set(catalog.tips(own)), set(catalog.tips(chosen)), catalog.task_numbers):
                self.cells[cell] += 1
                if self.cells[cell] <= EXAMPLES_EACH:
                    self.examples[cell].append(texts[row].as_py().strip()[:KEPT_CHARACTERS])
        candidates = Candidates.of(tags.as_rivals(self.decider).scored, true, catalog, self.decider.rule.multi_label)
        bins = ((LARGEST_LOGIT - candidates.logits.clip(-LARGEST_LOGIT)) * BINS_PER_LOGIT).astype(int)
        np.add.at(self.passed, bins, 1)
        np.add.at(self.right, bins[candidates.right], 1)
        np.add.at(self.covered, bins[np.unique(candidates.rows, return_index=True)[1]], 1)
        np.minimum.at(self.lowest_scores, bins, candidates.scores)

    def accuracy(self) -> Accuracy:
        """Return the figures of all documents so far."""
        metrics = self.counts.metrics()
        cells = self.cells
        totals = Counter[int]()
        for (label, _), count in cells.items():
            totals[label] += count
        mistakes = [cell for cell, _ in cells.most_common() if cell[0] != cell[1]]
        # Whole pairs first, so that the commonest mistakes are sure to be in the matrix.
        mistaken = [label for cell in mistakes for label in cell if label != NO_LABEL]
        ranked = list(dict.fromkeys([*mistaken, *range(len(metrics.labels))]))
        axis = sorted(ranked[:MOST_MATRIX_LABELS])
        if any(NO_LABEL in cell for cell in cells):
            axis.append(NO_LABEL)
        precision = self.right.cumsum() / self.passed.cumsum().clip(1)
        coverage = self.covered.cumsum() / metrics.documents
        points = np.column_stack([self.lowest_scores, precision, coverage])[self.covered > 0]
        _, precision, coverage = _evenly_by_coverage(points, CHART_POINTS).T
        now = (metrics.coverage, metrics.precision) if metrics.coverage else None
        return Accuracy(
            metrics=metrics,
            axis=axis,
            cells=cells,
            totals=totals,
            confusions=[Confusion(*cell, cells[cell], self.examples[cell]) for cell in mistakes[:MOST_CONFUSIONS]],
            points=_evenly_by_coverage(points, TABLE_POINTS),
            chart=precision_chart(coverage, precision, now) if len(points) else None,
        )


def _cells(true: set[int], chosen: set[int], tasks: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield a document's cells of the matrix. In each task, a missed label pairs with each wrong one, or with none."""
    if not true and not chosen:
        yield NO_LABEL, NO_LABEL
    yield from ((label, label) for label in true & chosen)
    for task in {tasks[label] for label in true ^ chosen}:
        missed, wrong = ([x for x in labels if tasks[x] == task] for labels in (true - chosen, chosen - true))
        yield from product(missed or [NO_LABEL], wrong or [NO_LABEL])


def _evenly_by_coverage(points: np.ndarray, count: int) -> np.ndarray:
    if not len(points):
        return points
    wanted = np.arange(1, count + 1) / count * points[-1, 2]
    return points[np.unique(np.searchsorted(points[:, 2], wanted))]
