"""List the choices that a threshold decides on, each with whether it would be right."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import logit

from tars_model.catalog import Catalog
from tars_model.decisions.decider import Cells, Decider
from tars_model.decisions.judging import LabelLists, flattened, has_label_in_task, judged_tasks
from tars_model.decisions.tags import Tags

# Of a multi-label document's labels, those beyond this rank are taken to miss any threshold.
MOST_RANKS = 200
# Where one label of a task wins, the scores of this many are kept.
KEPT_PER_TASK = 10
_EDGE = 1e-7


def scores_needed(catalog: Catalog, multi_label: bool) -> int:
    """Return how many of a document's best scores are needed to hold its candidates and their runners-up."""
    if set(catalog.task_types(multi_label).values()) == {"multi"}:
        return MOST_RANKS
    return len(catalog) if len(catalog.tasks) > 1 else KEPT_PER_TASK


def best_per_task(results: pa.Table, decider: Decider) -> pa.Table:
    """Keep only the chosen and the best few scores of each task. With several tasks, all were needed to find those."""
    if decider.multi_label or len(decider.catalog.tasks) == 1:
        return results
    tags = Tags.of_documents(results, decider)
    rows, positions, _ = tags.scored
    groups = rows * len(decider.catalog.tasks) + decider.task_numbers[positions]
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(order), int)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    kept = np.flatnonzero(tags.is_chosen | (ranks < np.where(decider.is_multi[positions], MOST_RANKS, KEPT_PER_TASK)))
    offsets = np.searchsorted(rows[kept], np.arange(len(results) + 1)).astype(np.int32)
    scores = pa.ListArray.from_arrays(offsets, pc.list_flatten(results["scores"]).take(kept).combine_chunks())
    return results.set_column(results.column_names.index("scores"), "scores", scores)


@dataclass(frozen=True)
class Candidates:
    """The labels that could be chosen: every scored one of a multi task, and the best of a single one.

    A scale has none, since it always gives a grade.
    """

    rows: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    right: np.ndarray
    # The true labels, candidates or not.
    true_rows: np.ndarray
    true_labels: np.ndarray
    label_count: int

    @classmethod
    def of(cls, scored: Cells, true: LabelLists, catalog: Catalog, multi_label: bool) -> Candidates:
        """Build the candidates from the kept scores, leaving out those that the true labels cannot judge."""
        types = np.array(list(catalog.task_types(multi_label).values()))
        tasks = catalog.task_numbers[scored.positions]
        is_best = np.zeros(len(tasks), bool)
        is_best[np.unique(scored.rows * len(types) + tasks, return_index=True)[1]] = True
        # A tree's candidates are those on the chosen path, whatever its type.
        could_be_chosen = is_best | (types[tasks] == "multi") | (multi_label and bool(catalog.tree))
        is_kept = could_be_chosen & (types[tasks] != "scale") & judged_tasks(catalog, true)[scored.rows, tasks]
        rows, labels, scores = (column[is_kept] for column in scored)
        # The catch-all is right for a row that has no label in its task.
        is_catch_all = np.isin(labels, list(catalog.catch_alls.values()))
        fits_none = is_catch_all & ~has_label_in_task(catalog, true)[rows, tasks[is_kept]]
        true_rows, true_labels = map(np.append, flattened(true), (rows[fits_none], labels[fits_none]))
        right = np.isin(rows * len(catalog) + labels, true_rows * len(catalog) + true_labels)
        return cls(rows, labels, scores, right, true_rows, true_labels, len(catalog))

    @classmethod
    def on_paths(cls, tags: Tags, true: LabelLists, catalog: Catalog, multi_label: bool) -> Candidates:
        """Build a tree's candidates: the nodes on the chosen path, or for multi-label data every node."""
        is_judged = np.zeros(len(tags.scored.rows), bool)
        bounds = np.searchsorted(tags.scored.rows, np.arange(len(true) + 1))
        for row, chosen in enumerate(tags.label_lists()):
            own = slice(bounds[row], bounds[row + 1])
            is_judged[own] = multi_label or np.isin(tags.scored.positions[own], catalog.with_ancestors(chosen))
        return cls.of(Cells(*(column[is_judged] for column in tags.scored)), true, catalog, multi_label=True)

    def within(self, rows: np.ndarray) -> Candidates:
        """Return the candidates of the rows for which the mask is true."""
        return self._selected(rows[self.rows], rows[self.true_rows])

    def among(self, labels: np.ndarray) -> Candidates:
        """Return the candidates of the labels for which the mask is true."""
        return self._selected(labels[self.labels], labels[self.true_labels])

    def _selected(self, own: np.ndarray, true: np.ndarray) -> Candidates:
        columns = {name: getattr(self, name)[own] for name in ("rows", "labels", "scores", "right")}
        return replace(self, **columns, true_rows=self.true_rows[true], true_labels=self.true_labels[true])

    @property
    def logits(self) -> np.ndarray:
        """Return the scores as log-odds, in which those near 0 and 1 are still far apart."""
        return logit(self.scores.astype(np.float64).clip(_EDGE**2, 1 - _EDGE))

    @property
    def support(self) -> np.ndarray:
        """Return the number of rows that truly have each label."""
        return np.bincount(self.true_labels, minlength=self.label_count)

    def chosen(self, passed: np.ndarray, documents: int) -> list[list[int]]:
        """Return each document's labels, given which candidates passed their thresholds."""
        found: list[list[int]] = [[] for _ in range(documents)]
        for row, label in zip(self.rows[passed].tolist(), self.labels[passed].tolist(), strict=True):
            found[row].append(label)
        return found
