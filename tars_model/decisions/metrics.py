"""Measure predicted labels against true ones."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse import csr_matrix

from tars_model.catalog import Catalog
from tars_model.decisions.judging import LabelLists as LabelLists
from tars_model.decisions.judging import flattened, in_labelled_tasks, in_true_terms, judged_tasks

ERROR = "mean_absolute_error"
MEAN_TASK_SCORE = "mean_task_score"
METRIC_OF_TYPE = {"single": "accuracy", "multi": "micro_f1", "scale": ERROR}

# Counts by name. Each has a row for each sample of the documents, and a column for each label or task, or just one.
Sums = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class LabelMetrics:
    """The figures of one label. `support` is the number of documents that truly have it."""

    precision: float
    recall: float
    f1: float
    support: int


@dataclass(frozen=True)
class TaskMetrics:
    """The figure that suits one task's type, on the documents that were labelled for it."""

    metric: str
    value: float
    documents: int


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
    # Documents that belong to no label, and how many of them got none or the catch-all.
    no_label: int = 0
    no_label_right: int = 0
    # Labels that no document got.
    never_chosen: list[str] = field(default_factory=list)
    # In a tree: from the top down, the share that is right among the documents with a true label at that level.
    level_accuracy: list[float] | None = None
    hierarchical_f1: float | None = None
    # In grades, over all scales. It is None where no document has a true grade.
    mean_absolute_error: float | None = None
    # The mean of the tasks' own figures, in which a scale counts as 1 less its error's share of its whole range.
    mean_task_score: float = 0.0
    tasks: dict[str, TaskMetrics] = field(default_factory=dict)


class MetricCounts:
    """The counts that metrics are made of, added up a batch at a time in memory that depends only on the catalog.

    In a tree every figure counts a label's ancestors too, so that `accuracy` is that of the exact node. Documents are
    dealt at random into `buckets`, which can be resampled in their place.
    """

    def __init__(self, catalog: Catalog, multi_label: bool = False, buckets: int = 1) -> None:
        self.catalog = catalog
        self.types = np.array(list(catalog.task_types(multi_label).values()))
        self.buckets = buckets
        self.documents = 0
        self.dealer = np.random.default_rng(0)
        self.tallies: dict[str, csr_matrix] = {}
        # For each depth of a tree, the documents with a true label there, and those that are right there.
        self.at_depth = Counter[int]()
        self.right_at_depth = Counter[int]()
        labels = np.arange(len(catalog))
        self._in_task = csr_matrix((np.ones(len(labels)), (labels, catalog.task_numbers)))
        self._ranges = np.array([len(members) - 1 for members in catalog.tasks.values()])
        grades = np.zeros(len(labels))
        for members in catalog.scales.values():
            grades[members] = np.arange(1, 1 + len(members))
        self._grades = csr_matrix(self._in_task.multiply(grades[:, None]))
        self.add([], [])

    def add(self, true: LabelLists, predicted: LabelLists) -> None:
        """Count some more documents."""
        predicted = in_labelled_tasks(self.catalog, true, predicted)
        truth = self._indicators(true)
        given = self._indicators(predicted)
        guess = self._indicators(in_true_terms(self.catalog, true, predicted)) if self.catalog.catch_alls else given
        differences = truth != guess
        has_none = truth.getnnz(axis=1) == 0
        is_exact = differences.getnnz(axis=1) == 0
        true_grades = (truth @ self._grades).toarray()
        is_judged = np.where(self.types == "scale", true_grades > 0, judged_tasks(self.catalog, true))
        counts = {
            "support": truth,
            "given": given,
            "chosen": guess,
            "right": truth.multiply(guess),
            "documents": np.ones((len(true), 1)),
            "exact": is_exact[:, None],
            "covered": given.getnnz(axis=1)[:, None] > 0,
            "no label": has_none[:, None],
            "no label, right": (has_none & is_exact)[:, None],
            "judged": is_judged,
            "right in task": is_judged & ((differences @ self._in_task).toarray() == 0),
            "error": self._errors(true_grades, (guess @ self._grades).toarray()),
        }
        # The first documents get a bucket each, so that a small set is resampled exactly.
        numbers = self.documents + np.arange(len(true))
        dealt = np.where(numbers < self.buckets, numbers, self.dealer.random(len(true)) * self.buckets).astype(int)
        self.documents += len(true)
        into_buckets = csr_matrix((np.ones(len(true)), (dealt, np.arange(len(true)))), (self.buckets, len(true)))
        for name, by_row in counts.items():
            self.tallies[name] = self.tallies.get(name, 0) + csr_matrix(into_buckets @ by_row)
        if tree := self.catalog.tree:
            for depth in np.unique(tree.depths[truth.indices]):
                nodes = np.flatnonzero(tree.depths == depth)
                has_level = truth[:, nodes].getnnz(axis=1) > 0
                self.at_depth[depth] += int(has_level.sum())
                self.right_at_depth[depth] += int((differences[has_level][:, nodes].getnnz(axis=1) == 0).sum())

    def _errors(self, true: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Return the distances between grades. No answer counts as the worst one, so that it never lowers the error."""
        worst = np.maximum(true - 1, self._ranges + 1 - true)
        return np.where(chosen > 0, np.abs(true - chosen), worst) * (true > 0)

    def sums(self, weights: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Return the counts of all documents, or those of each sample that a row of weights takes from the buckets."""
        weights = np.ones((1, self.buckets)) if weights is None else weights
        return {name: weights @ tally for name, tally in self.tallies.items()}

    def figures(self, sums: Sums) -> dict[str, np.ndarray]:
        """Return the overall figures of each sample. A ratio with nothing to divide by is 0."""
        totals = {name: counts.sum(1) for name, counts in sums.items()}
        occurrences = sums["support"] + sums["chosen"]
        is_scale = self.types == "scale"
        by_task = self._task_figures(sums)
        task_scores = np.where(is_scale, 1 - by_task / self._ranges.clip(1), by_task)
        is_judged = sums["judged"] > 0
        figures = {
            "accuracy": _ratio(totals["exact"], totals["documents"]),
            "micro_f1": _ratio(2 * totals["right"], occurrences.sum(1)),
            "macro_f1": _ratio(_ratio(2 * sums["right"], occurrences).sum(1), (occurrences > 0).sum(1)),
            "precision": _ratio(totals["given"] - totals["chosen"] + totals["right"], totals["given"]),
            "coverage": _ratio(totals["covered"], totals["documents"]),
            MEAN_TASK_SCORE: _ratio((task_scores * is_judged).sum(1), is_judged.sum(1)),
        }
        if is_judged[:, is_scale].any():
            figures[ERROR] = _ratio(totals["error"], sums["judged"][:, is_scale].sum(1))
        return figures

    def _task_figures(self, sums: Sums) -> np.ndarray:
        """Return each task's accuracy, micro F1 or mean absolute error, as its type asks."""
        f1 = _ratio(2 * sums["right"] @ self._in_task, (sums["support"] + sums["chosen"]) @ self._in_task)
        means = _ratio(np.where(self.types == "scale", sums["error"], sums["right in task"]), sums["judged"])
        return np.where(self.types == "multi", f1, means)

    def metrics(self) -> Metrics:
        """Return the figures of all documents so far."""
        sums = self.sums()
        support, chosen, right, judged = (
            sums[name][0].astype(int) for name in ("support", "chosen", "right", "judged")
        )
        columns = (_ratio(right, chosen), _ratio(right, support), _ratio(2 * right, support + chosen), support)
        by_task = zip(
            self.catalog.tasks, self.types, self._task_figures(sums)[0].tolist(), judged.tolist(), strict=True
        )
        metrics = Metrics(
            **{name: values.item() for name, values in self.figures(sums).items()},
            documents=self.documents,
            labels=dict(zip(self.catalog.ids, map(LabelMetrics, *(each.tolist() for each in columns)), strict=True)),
            no_label=int(sums["no label"].item()),
            no_label_right=int(sums["no label, right"].item()),
            never_chosen=[self.catalog.ids[label] for label in np.flatnonzero(sums["given"] == 0)],
            tasks={task: TaskMetrics(METRIC_OF_TYPE[kind], value, n) for task, kind, value, n in by_task if task and n},
        )
        if not self.catalog.tree:
            return metrics
        levels = [self.right_at_depth[depth] / judged for depth, judged in sorted(self.at_depth.items())]
        return replace(metrics, level_accuracy=levels, hierarchical_f1=metrics.micro_f1)

    def _indicators(self, lists: LabelLists) -> csr_matrix:
        rows, positions = flattened(list(map(self.catalog.with_ancestors, lists)))
        return csr_matrix((np.ones(len(positions), bool), (rows, positions)), (len(lists), len(self.catalog)))


def _ratio(counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return counts / totals.clip(1)


def usual_metric(catalog: Catalog, multi_label: bool) -> str:
    """Return the name of the figure by which models are compared on this catalog."""
    first, *others = set(catalog.task_types(multi_label).values())
    return MEAN_TASK_SCORE if others else METRIC_OF_TYPE[first]


def measure_in(catalog: Catalog, true: LabelLists, predicted: LabelLists, *, multi_label: bool = False) -> Metrics:
    """Return the metrics of predictions that are all in memory. `multi_label` is for the tasks that state no type."""
    counts = MetricCounts(catalog, multi_label)
    counts.add(true, predicted)
    return counts.metrics()


def measure(true: LabelLists, predicted: LabelLists, ids: Sequence[str]) -> Metrics:
    """Return the metrics for a plain list of ids, with no tasks and no tree."""
    return measure_in(Catalog(ids), true, predicted)
