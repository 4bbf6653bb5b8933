"""Measure predicted labels against true ones."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
from scipy.sparse import csr_matrix

from tars_model.catalog import Catalog

# For each document, the catalog positions of its labels.
LabelLists = Sequence[Sequence[int]]


@dataclass(frozen=True)
class LabelMetrics:
    """The figures of one label. `support` is the number of documents that truly have it."""

    precision: float
    recall: float
    f1: float
    support: int


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """The figures of a set of documents."""

    documents: int
    # The share of documents whose set of labels is exactly right.
    accuracy: float
    micro_f1: float
    # Over the labels that are true or predicted at least once.
    macro_f1: float
    labels: dict[str, LabelMetrics]
    # The share of chosen labels that are true, and of documents that got any.
    precision: float = 0.0
    coverage: float = 0.0
    # Documents that belong to no label, and how many of them got none.
    no_label: int = 0
    no_label_right: int = 0
    # Labels that no document got.
    never_chosen: list[str] = field(default_factory=list)
    # In a tree: from the top down, the share that is right among the documents with a true label at that level.
    level_accuracy: list[float] | None = None
    hierarchical_f1: float | None = None


class MetricCounts:
    """The counts that metrics are made of, added up a batch at a time in memory that depends only on the catalog.

    In a tree every figure counts a label's ancestors too, so that `accuracy` is that of the exact node.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        # For each label, the documents that truly have it, that got it, and both.
        self.support, self.chosen, self.right = np.zeros((3, len(catalog)), np.int64)
        self.documents = Counter[str]()
        # For each depth of a tree, the documents with a true label there, and those that are right there.
        self.at_depth = Counter[int]()
        self.right_at_depth = Counter[int]()

    def add(self, true: LabelLists, predicted: LabelLists) -> None:
        """Count some more documents."""
        truth = self._indicators(true)
        guess = self._indicators(in_labelled_tasks(self.catalog, true, predicted))
        differences = truth != guess
        self.support += truth.getnnz(axis=0)
        self.chosen += guess.getnnz(axis=0)
        self.right += truth.multiply(guess).getnnz(axis=0)
        is_covered = guess.getnnz(axis=1) > 0
        has_none = truth.getnnz(axis=1) == 0
        self.documents["all"] += len(true)
        self.documents["right"] += int((differences.getnnz(axis=1) == 0).sum())
        self.documents["covered"] += int(is_covered.sum())
        self.documents["no label"] += int(has_none.sum())
        self.documents["no label, right"] += int((has_none & ~is_covered).sum())
        if tree := self.catalog.tree:
            for depth in np.unique(tree.depths[truth.indices]):
                nodes = np.flatnonzero(tree.depths == depth)
                is_judged = truth[:, nodes].getnnz(axis=1) > 0
                self.at_depth[depth] += int(is_judged.sum())
                self.right_at_depth[depth] += int((differences[is_judged][:, nodes].getnnz(axis=1) == 0).sum())

    def metrics(self) -> Metrics:
        """Return the figures of all documents so far. A ratio with nothing to divide by is 0."""
        documents = self.documents
        occurrences = self.support + self.chosen
        precision = self.right / self.chosen.clip(1)
        recall = self.right / self.support.clip(1)
        f1 = 2 * self.right / occurrences.clip(1)
        by_label = map(LabelMetrics, precision.tolist(), recall.tolist(), f1.tolist(), self.support.tolist())
        metrics = Metrics(
            documents=documents["all"],
            accuracy=documents["right"] / max(1, documents["all"]),
            micro_f1=float(2 * self.right.sum() / max(1, occurrences.sum())),
            macro_f1=float(f1.sum() / max(1, np.count_nonzero(occurrences))),
            labels=dict(zip(self.catalog.ids, by_label, strict=True)),
            precision=float(self.right.sum() / max(1, self.chosen.sum())),
            coverage=documents["covered"] / max(1, documents["all"]),
            no_label=documents["no label"],
            no_label_right=documents["no label, right"],
            never_chosen=[self.catalog.ids[label] for label in np.flatnonzero(self.chosen == 0)],
        )
        if not self.catalog.tree:
            return metrics
        levels = [self.right_at_depth[depth] / judged for depth, judged in sorted(self.at_depth.items())]
        return replace(metrics, level_accuracy=levels, hierarchical_f1=metrics.micro_f1)

    def _indicators(self, rows: LabelLists) -> csr_matrix:
        rows = list(map(self.catalog.with_ancestors, rows))
        positions = np.fromiter(chain.from_iterable(rows), np.int64)
        numbers = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
        return csr_matrix((np.ones(len(positions), bool), (numbers, positions)), (len(rows), len(self.catalog)))


def measure_in(catalog: Catalog, true: LabelLists, predicted: LabelLists) -> Metrics:
    """Return the metrics of predictions that are all in memory."""
    counts = MetricCounts(catalog)
    counts.add(true, predicted)
    return counts.metrics()


def measure(true: LabelLists, predicted: LabelLists, ids: Sequence[str]) -> Metrics:
    """Return the metrics for a plain list of ids, with no tasks and no tree."""
    return measure_in(Catalog(ids), true, predicted)


def in_labelled_tasks(catalog: Catalog, true: LabelLists, predicted: LabelLists) -> LabelLists:
    """Drop the predictions that cannot be judged: a row with labels says nothing about its other tasks."""
    if len(catalog.tasks) == 1:
        return predicted
    tasks = [label.task for label in catalog]
    labelled = ({tasks[label] for label in labels} for labels in true)
    return [
        [label for label in labels if not known or tasks[label] in known]
        for known, labels in zip(labelled, predicted, strict=True)
    ]
