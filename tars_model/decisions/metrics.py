"""Predicted labels against true ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.metrics import precision_recall_fscore_support

from tars_model.catalog import Catalog


@dataclass(frozen=True)
class LabelMetrics:
    precision: float
    recall: float
    f1: float
    support: int


@dataclass(frozen=True, kw_only=True)
class Metrics:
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


def measure_in(catalog: Catalog, true: Sequence[Sequence[int]], predicted: Sequence[Sequence[int]]) -> Metrics:
    """In a tree every figure counts a label's ancestors too, so that `accuracy` is that of the exact node."""
    if not catalog.tree:
        return measure(true, in_labelled_tasks(catalog, true, predicted), catalog.ids)
    true = list(map(catalog.with_ancestors, true))
    predicted = list(map(catalog.with_ancestors, predicted))
    truth = _indicators(true, len(catalog))
    differences = truth != _indicators(predicted, len(catalog))
    levels = []
    for depth in np.unique(catalog.tree.depths[truth.indices]):
        nodes = np.flatnonzero(catalog.tree.depths == depth)
        is_right = differences[:, nodes].getnnz(axis=1) == 0
        levels.append(float(is_right[truth[:, nodes].getnnz(axis=1) > 0].mean()))
    metrics = measure(true, predicted, catalog.ids)
    return replace(metrics, level_accuracy=levels, hierarchical_f1=metrics.micro_f1)


def measure(true: Sequence[Sequence[int]], predicted: Sequence[Sequence[int]], ids: Sequence[str]) -> Metrics:
    """Both have, for each document, the positions of its labels in `ids`."""
    # scikit-learn takes a single column for a binary task, so there is always a spare one.
    truth = _indicators(true, len(ids) + 1)
    guess = _indicators(predicted, len(ids) + 1)
    precision, recall, f1, support = precision_recall_fscore_support(truth, guess, zero_division=0)
    occurring = np.union1d(truth.indices, guess.indices)
    is_covered = guess.getnnz(axis=1) > 0
    has_none = truth.getnnz(axis=1) == 0
    return Metrics(
        precision=truth.multiply(guess).nnz / max(1, guess.nnz),
        coverage=float(is_covered.mean()),
        no_label=int(has_none.sum()),
        no_label_right=int((has_none & ~is_covered).sum()),
        never_chosen=[id_ for id_, count in zip(ids, guess.getnnz(axis=0), strict=False) if not count],
        documents=len(true),
        accuracy=float(np.mean((truth != guess).getnnz(axis=1) == 0)),
        micro_f1=float(precision_recall_fscore_support(truth, guess, average="micro", zero_division=0)[2]),
        macro_f1=float(f1[occurring].mean()) if len(occurring) else 0.0,
        labels={
            id_: LabelMetrics(float(precision[i]), float(recall[i]), float(f1[i]), int(support[i]))
            for i, id_ in enumerate(ids)
        },
    )


def in_labelled_tasks(
    catalog: Catalog, true: Sequence[Sequence[int]], predicted: Sequence[Sequence[int]]
) -> list[list[int]]:
    """The predictions that can be judged: a row with labels says nothing about the tasks that it has none for."""
    tasks = [label.task for label in catalog]
    labelled = ({tasks[label] for label in labels} for labels in true)
    return [
        [label for label in labels if not known or tasks[label] in known]
        for known, labels in zip(labelled, predicted, strict=True)
    ]


def _indicators(rows: Sequence[Sequence[int]], width: int) -> csr_matrix:
    positions = np.fromiter(chain.from_iterable(rows), np.int64)
    bounds = np.concatenate([[0], np.cumsum([len(row) for row in rows])])
    return csr_matrix((np.ones(len(positions), np.int64), positions, bounds), shape=(len(rows), width))
