"""Find the differences between groups of documents that are larger than chance."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import chdtri, rel_entr

from pipeline.reports.groups import NO_VALUE, Period
from pipeline.reports.shares import Indicators

# The chance that a report points out any change, where there is none.
FALSE_ALARMS = 0.05


@dataclass(frozen=True, kw_only=True)
class Change:
    """A figure that differs between one group and the others, or between the periods since one and those before."""

    measure: Literal["share", "none", "mean"]
    # Only a share has a label.
    label: str | None
    task: str
    group: str
    is_lasting: bool
    value: float
    otherwise: float
    text: str


class _Series(NamedTuple):
    """A figure in each group, as a mean of values from 0 to 1. A scale runs from 0 to 1 in so many `steps`."""

    measure: Literal["share", "none", "mean"]
    label: str | None
    task: str
    subject: str
    documents: np.ndarray
    sums: np.ndarray
    # The values' variance, as a share of that of yes or no with the same mean.
    dispersion: float = 1
    steps: int = 0


def find_changes(
    indicators: Indicators, names: list[str], documents: np.ndarray, counts: np.ndarray, period: Period | None
) -> list[Change]:
    """Return the changes, the clearest first. `counts` has a row of summed indicators for each of the groups `names`.

    Each group is tested against the rest, and each period with the later ones against the earlier ones. Bonferroni's
    correction covers all tests together. Over time, only each figure's clearest change is kept.
    """
    if len(names) < 2:
        return []
    all_series = _series(indicators, documents, counts)
    # Between two groups, one comparison says it all.
    starts = np.arange(1, len(names)) if period else np.arange(0)
    singles = np.arange(len(names)) if len(names) > 2 else np.arange(0 if period else 1)
    critical = chdtri(1, FALSE_ALARMS / max(1, len(all_series) * (len(starts) + len(singles))))
    groups = np.concatenate([starts, singles])
    found = []
    for series in all_series:
        sizes, sums = (np.append(x[::-1].cumsum()[::-1][starts], x[singles]) for x in (series.documents, series.sums))
        other_sizes = series.documents.sum() - sizes
        other_sums = series.sums.sum() - sums
        statistics = _g_test(sizes, sums, other_sizes, other_sums) / series.dispersion
        for test in np.argsort(-statistics, kind="stable")[: 1 if period else None]:
            if statistics[test] > critical:
                means = float(sums[test] / sizes[test]), float(other_sums[test] / other_sizes[test])
                change = _change(series, names[groups[test]], period, bool(test < len(starts)), *means)
                found.append((statistics[test], change))
    return [change for _, change in sorted(found, key=lambda each: -each[0])]


def _series(indicators: Indicators, documents: np.ndarray, counts: np.ndarray) -> list[_Series]:
    """Return each label's share, each task's share with no label and each scale's mean, unless they never vary."""
    catalog = indicators.catalog
    found = []
    for task, members in catalog.tasks.items():
        of_task = f" for {task}" if task else ""
        for at in members:
            if at != catalog.catch_alls.get(task):
                label = catalog.labels[at]
                found.append(_Series("share", label.id, task or "", label.caption, documents, counts[:, at]))
        none = counts[:, indicators.none_columns[task]]
        found.append(_Series("none", None, task or "", f"No label{of_task}", documents, none))
        if task in catalog.scales and np.count_nonzero(totals := counts[:, members].sum(0)) > 1:
            values = np.linspace(0, 1, len(members))
            mean = np.average(values, weights=totals)
            dispersion = np.average((values - mean) ** 2, weights=totals) / (mean * (1 - mean))
            graded = counts[:, members].sum(1), counts[:, members] @ values
            subject = f"The mean grade{of_task}"
            found.append(_Series("mean", None, task or "", subject, *graded, dispersion, len(members) - 1))
    return [series for series in found if 0 < series.sums.sum() < series.documents.sum()]


def _g_test(sizes: np.ndarray, sums: np.ndarray, other_sizes: np.ndarray, other_sums: np.ndarray) -> np.ndarray:
    """Return the likelihood-ratio statistics of two-by-two tables, with Yates's correction for small counts."""
    mean = (sums + other_sums) / (sizes + other_sizes)
    excess = np.maximum(np.abs(sums - sizes * mean) - 0.5, 0) * np.sign(sums - sizes * mean)
    expected = np.array([sizes * mean, sizes * (1 - mean), other_sizes * mean, other_sizes * (1 - mean)])
    return 2 * rel_entr(expected + np.outer([1, -1, -1, 1], excess), expected).sum(0)


def _change(series: _Series, group: str, period: Period | None, is_lasting: bool, value: float, other: float) -> Change:
    if series.steps:
        value, other = (1 + series.steps * mean for mean in (value, other))
    shown, other_shown = (f"{mean:.2f}" if series.steps else f"{mean:.1%}" for mean in (value, other))
    where = f"the week of {group}" if period == "week" else group
    if is_lasting:
        text = f"{series.subject} {'rose' if value > other else 'fell'} from {other_shown} to {shown}, since {where}."
    elif period:
        text = f"{series.subject} was {shown} {'on' if period == 'day' else 'in'} {where}, and {other_shown} otherwise."
    else:
        where = "no value" if group == NO_VALUE else group
        text = f"{series.subject} is {shown} for {where}, and {other_shown} for the rest."
    return Change(
        measure=series.measure,
        label=series.label,
        task=series.task,
        group=group,
        is_lasting=is_lasting,
        value=value,
        otherwise=other,
        text=text,
    )
