"""Estimate the accuracy and each label's true share from checked rows.

A label's true share is its share of the tags times their precision, plus the rest times the rate at which the label was
missed there. That is prediction-powered inference, in which each label's tags count for as much as they have earned.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.reports.audit.intervals import Intervals, mixture, proportions
from pipeline.reports.shares import Indicators
from tars_model.decisions.decider import Decider


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Estimates:
    """The figures of an audit, each from 0 to 1."""

    # The share of documents whose tags are exactly right.
    accuracy: Estimate
    # The share that no label fits, or only a catch-all.
    none: Estimate
    shares: dict[str, Estimate]
    # A label that no checked row was given has no precision, and one that no checked row has, no recall.
    precision: dict[str, Estimate]
    recall: dict[str, Estimate]


@dataclass(frozen=True, kw_only=True)
class TaskEstimates:
    """The figures of one task. Only a scale has a mean grade, which is counted from 1."""

    accuracy: Estimate
    none: Estimate
    mean: Estimate | None


class CheckedRows(NamedTuple):
    """The indicators of checked rows, in the order of their strata."""

    true: np.ndarray
    tagged: np.ndarray
    # The number of documents that each row stands for.
    weights: np.ndarray
    # The mean of the tags' indicators over all audited documents, unless those can no longer be told from others.
    tag_shares: np.ndarray | None
    # The number of documents that no checked row can stand for.
    unknown: float = 0


def estimate(rows: CheckedRows, indicators: Indicators, decider: Decider) -> tuple[Estimates, dict[str, TaskEstimates]]:
    """Return the figures of the whole catalog, and those of each task."""
    catalog = decider.catalog
    true = rows.true.copy()
    for task, position in catalog.catch_alls.items():  # whether the reader wrote its name or none
        true[:, position] = true[:, indicators.none_columns[task]]

    def measure(values: np.ndarray, among: np.ndarray | None = None) -> Intervals:
        among = np.ones(values.shape, bool) if among is None else among
        return proportions(values, among, rows.weights, rows.unknown)

    is_right = (true != rows.tagged)[:, : len(catalog)] @ indicators.members == 0
    accuracies = measure(np.column_stack([is_right, is_right.all(1)]))
    precision = measure(true, rows.tagged)
    if rows.tag_shares is None:
        shares = measure(true)
    else:
        # Where no row was checked, the bounds are 0 and 1, and the value is what holds for other labels.
        confirmed = precision._replace(value=np.nan_to_num(precision.value, nan=accuracies.value[-1]))
        missed = measure(true, ~rows.tagged)
        shares = mixture(rows.tag_shares, confirmed, missed._replace(value=np.nan_to_num(missed.value)))
        shares = _adding_up(shares, indicators, decider)

    tasks = {}
    for number, (task, members) in enumerate(catalog.tasks.items()):
        mean = None
        if task in catalog.scales and true[:, members].any():
            grades = true[:, members] @ np.linspace(0, 1, len(members))[:, None]
            graded = true[:, members].sum(1, keepdims=True) == 1
            mean = _at(Intervals(*(1 + (len(members) - 1) * each for each in measure(grades, graded))), 0)
        none = _at(shares, indicators.none_columns[task])
        tasks[task or ""] = TaskEstimates(accuracy=_at(accuracies, number), none=none, mean=mean)
    return Estimates(
        accuracy=_at(accuracies, -1),
        none=_at(shares, -1),
        shares=_by_label(shares, catalog.ids),
        precision=_by_label(precision, catalog.ids),
        recall=_by_label(measure(rows.tagged, true), catalog.ids),
    ), tasks


def _adding_up(shares: Intervals, indicators: Indicators, decider: Decider) -> Intervals:
    """Scale the shares of each task that gives one label, so that they add up to 1 with that of no label."""
    catalog = decider.catalog
    value = shares.value.copy()
    for task, members in catalog.tasks.items():
        if decider.task_types[task] != "multi":
            columns = [*members, indicators.none_columns[task]]
            # A node is within its root, and a catch-all is the same as no label.
            parts = [at for at in members if not catalog.labels[at].parent and at != catalog.catch_alls.get(task)]
            value[columns] /= value[[*parts, columns[-1]]].sum()
    value = value.clip(0, 1)
    return Intervals(value, shares.low.clip(0, value), shares.high.clip(value, 1))


def _at(intervals: Intervals, column: int) -> Estimate:
    value, low, high = (float(each[column]) for each in intervals)
    return Estimate(value, min(low, value), max(high, value))


def _by_label(intervals: Intervals, ids: list[str]) -> dict[str, Estimate]:
    return {id_: _at(intervals, at) for at, id_ in enumerate(ids) if not np.isnan(intervals.value[at])}
