"""The choices that a threshold decides on, each with whether it would be right."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from tars_model.catalog import Catalog
from tars_model.decisions import Cells

# Of a multi-label document's labels, those beyond this rank are taken to miss any threshold.
MOST_RANKS = 200


def scores_needed(catalog: Catalog, multi_label: bool) -> int:
    """How many of a document's best scores hold its candidates and their runners-up."""
    return len(catalog) if len(catalog.tasks) > 1 else MOST_RANKS if multi_label else 20


@dataclass(frozen=True)
class Candidates:
    """Every scored label of multi-label data, and otherwise the best label of each task."""

    rows: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    right: np.ndarray
    # The true labels, candidates or not.
    true_rows: np.ndarray
    true_labels: np.ndarray
    label_count: int

    @classmethod
    def of(cls, scored: Cells, true: Sequence[Sequence[int]], catalog: Catalog, multi_label: bool) -> Candidates:
        true_rows = np.repeat(np.arange(len(true)), [len(labels) for labels in true])
        true_labels = np.fromiter(chain.from_iterable(true), np.int64)
        tasks, task_count = catalog.task_numbers, len(catalog.tasks)
        groups = scored.rows * task_count + tasks[scored.positions]
        # A row with labels says nothing about the tasks that it has none for.
        judged = np.isin(groups, true_rows * task_count + tasks[true_labels]) | ~np.isin(scored.rows, true_rows)
        if not multi_label:
            judged &= np.isin(np.arange(len(groups)), np.unique(groups, return_index=True)[1])
        rows, labels, scores = (column[judged] for column in scored)
        right = np.isin(rows * len(catalog) + labels, true_rows * len(catalog) + true_labels)
        return cls(rows, labels, scores, right, true_rows, true_labels, len(catalog))

    def within(self, rows: np.ndarray) -> Candidates:
        """Those of the rows for which the mask is true."""
        own, true = rows[self.rows], rows[self.true_rows]
        columns = {name: getattr(self, name)[own] for name in ("rows", "labels", "scores", "right")}
        return replace(self, **columns, true_rows=self.true_rows[true], true_labels=self.true_labels[true])

    @property
    def support(self) -> np.ndarray:
        return np.bincount(self.true_labels, minlength=self.label_count)

    def chosen(self, passed: np.ndarray, documents: int) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in range(documents)]
        for row, label in zip(self.rows[passed].tolist(), self.labels[passed].tolist(), strict=True):
            found[row].append(label)
        return found


@dataclass(frozen=True)
class Sweep:
    """What passes as a cut comes down through some values: a point for each distinct one."""

    order: np.ndarray
    values: np.ndarray
    passed: np.ndarray
    right: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, right: np.ndarray) -> Sweep:
        order = np.argsort(-values, kind="stable")
        ends = np.flatnonzero(np.diff(values[order], append=-np.inf))
        return cls(order, values[order][ends], ends + 1, np.cumsum(right[order])[ends])

    @property
    def precision(self) -> np.ndarray:
        return self.right / self.passed

    def documents(self, rows: np.ndarray) -> np.ndarray:
        """How many have a label at each point, given each value's row."""
        return np.searchsorted(np.sort(np.unique(rows[self.order], return_index=True)[1]), self.passed)
