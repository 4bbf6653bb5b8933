"""The part of a page that needs true labels: what is confused with what, and precision against coverage."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from pipeline.reports.charts import precision_chart
from tars_model.decisions.candidates import Candidates, ThresholdCurve
from tars_model.decisions.decider import Decider
from tars_model.decisions.metrics import Metrics, in_labelled_tasks, measure_in
from tars_model.decisions.tags import Tags

NO_LABEL = -1
MOST_MATRIX_LABELS = 30
MOST_CONFUSIONS = 10
EXAMPLES_EACH = 3
CHART_POINTS = 300
TABLE_POINTS = 10


class Confusion(NamedTuple):
    true: int
    chosen: int
    documents: int
    rows: list[int]


class Point(NamedTuple):
    threshold: float
    precision: float
    coverage: float


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    metrics: Metrics
    # The matrix's rows and columns: all labels, or of a large catalog those with the most mistakes.
    axis: list[int]
    cells: Counter[tuple[int, int]]
    totals: Counter[int]
    confusions: list[Confusion]
    points: list[Point]
    chart: str | None


def measure_accuracy(tags: Tags, true: Sequence[Sequence[int]], decider: Decider) -> Accuracy:
    catalog = decider.catalog
    predicted = in_labelled_tasks(catalog, true, tags.label_lists())
    metrics = measure_in(catalog, true, predicted)
    rows: dict[tuple[int, int], list[int]] = {}
    for row, (own, chosen) in enumerate(zip(true, predicted, strict=True)):
        for cell in _cells(set(catalog.tips(own)), set(catalog.tips(chosen)), catalog.task_numbers):
            rows.setdefault(cell, []).append(row)
    cells = Counter({cell: len(own) for cell, own in rows.items()})
    totals = Counter[int]()
    for (label, _), count in cells.items():
        totals[label] += count
    mistakes = [cell for cell, _ in cells.most_common() if cell[0] != cell[1]]
    # Whole pairs first, so that the commonest mistakes are sure to be in the matrix.
    ranked = dict.fromkeys([*(label for cell in mistakes for label in cell if label != NO_LABEL), *range(len(catalog))])
    axis = sorted(list(ranked)[:MOST_MATRIX_LABELS]) + [NO_LABEL] * any(NO_LABEL in cell for cell in cells)
    points = _curve(Candidates.of(tags.as_rivals(decider).scored, true, catalog, decider.rule.multi_label), len(true))
    now = (metrics.coverage, metrics.precision) if metrics.coverage else None
    _, precision, coverage = _spaced(points, CHART_POINTS).T
    return Accuracy(
        metrics=metrics,
        axis=axis,
        cells=cells,
        totals=totals,
        confusions=[Confusion(*cell, cells[cell], rows[cell][:EXAMPLES_EACH]) for cell in mistakes[:MOST_CONFUSIONS]],
        points=[Point(*row) for row in _spaced(points, TABLE_POINTS)],
        chart=precision_chart(coverage, precision, now) if len(points) else None,
    )


def _cells(true: set[int], chosen: set[int], tasks: np.ndarray) -> Iterator[tuple[int, int]]:
    """Within each task, a label that was missed is paired with each that was wrongly chosen, or with none."""
    yield from ((label, label) for label in true & chosen or ([] if true | chosen else [NO_LABEL]))
    for task in {tasks[label] for label in true ^ chosen}:
        missed, wrong = ([x for x in labels if tasks[x] == task] for labels in (true - chosen, chosen - true))
        yield from product(missed or [NO_LABEL], wrong or [NO_LABEL])


def _curve(candidates: Candidates, documents: int) -> np.ndarray:
    """Rows of a Point's fields, down to the threshold below which no further document gets a label."""
    curve = ThresholdCurve.of(candidates.scores, candidates.right)
    covered = curve.documents(candidates.rows)
    return np.column_stack([curve.values, curve.precision, covered / documents])[np.diff(covered, prepend=0) > 0]


def _spaced(points: np.ndarray, count: int) -> np.ndarray:
    """Evenly by coverage."""
    wanted = np.arange(1, count + 1) / count * points[:, 2].max(initial=0)
    return points[np.unique(np.searchsorted(points[:, 2], wanted))] if len(points) else points
