"""Choose what a report's first screen shows: each task's shares, their trend, and how far to trust them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.reports.audit.checking import Audit
from pipeline.reports.audit.estimates import Estimate, Estimates
from pipeline.reports.changes import Change
from pipeline.reports.charts import LINE_COLOURS, trend_chart
from pipeline.reports.groups import NO_VALUE
from pipeline.reports.shares import TagShares
from pipeline.reports.trend import Trend
from tars_model import Catalog, Label
from tars_model.adapt.leftovers import Leftover

MOST_SHARES = 10
# Each chart takes a tenth of a second to draw.
MOST_CHARTS = 8


class ShareRow(NamedTuple):
    """A label's share of the tags, and its true share if there is an audit. The row for no label has the label None."""

    label: Label | None
    tagged: float
    true: Estimate | None

    @property
    def share(self) -> float:
        """Return the best figure that there is."""
        return self.true.value if self.true else self.tagged


@dataclass(frozen=True, kw_only=True)
class TaskOverview:
    """What the first screen shows of one task."""

    name: str
    is_scale: bool
    rows: list[ShareRow]
    # The number of labels that have no row.
    hidden: int
    # The share that a bar's whole width stands for.
    widest: float
    changes: list[Change]
    # The rows that the trend follows, each with its colour, and their chart if the groups are periods.
    followed: list[tuple[ShareRow, str]]
    chart: str | None


@dataclass(frozen=True, kw_only=True)
class Overview:
    """The findings of a report, for a reader who asked about the corpus and not about the model."""

    catalog: Catalog
    tagged: TagShares
    no_label_groups: list[Leftover]
    estimates: Estimates | None
    audit: Audit | None
    trend: Trend | None
    # The command that draws an audit.
    command: str

    def tasks(self) -> list[TaskOverview]:
        """Return each task's part of the first screen."""
        return [self._task(task, number < MOST_CHARTS) for number, task in enumerate(self.catalog.tasks)]

    def _task(self, task: str | None, has_chart: bool) -> TaskOverview:
        name = task or ""
        is_scale = task in self.catalog.scales
        members = self.catalog.tasks[task]
        rows = [self._row(at) for at in (self.catalog.tree.first_fork if self.catalog.tree else members)]
        if not is_scale:
            catch_all = self.catalog.catch_alls.get(task)
            rows = [row for row in rows if catch_all is None or row.label != self.catalog.labels[catch_all]]
            rows = sorted(rows, key=lambda row: -row.share)[:MOST_SHARES]
        hidden = len(members) - len(rows) - (task in self.catalog.catch_alls)
        none = ShareRow(None, self.tagged.none_by_task[name], self.audit.tasks[name].none if self.audit else None)
        if none.share or none.tagged or not is_scale:
            rows.append(none)
        changes = [change for change in self.trend.changes if change.task == name] if self.trend else []
        followed = rows if is_scale else self._followed(rows, changes)
        return TaskOverview(
            name=name,
            is_scale=is_scale,
            rows=rows,
            hidden=hidden,
            widest=max(max(row.tagged, row.true.high if row.true else 0) for row in rows) or 1,
            changes=changes,
            followed=list(zip(followed, LINE_COLOURS * len(followed), strict=False)),
            chart=self._chart(task, followed) if has_chart else None,
        )

    def _row(self, position: int) -> ShareRow:
        label = self.catalog.labels[position]
        true = self.estimates.shares[label.id] if self.estimates else None
        return ShareRow(label, self.tagged.shares.get(label.id, 0), true)

    def _followed(self, rows: list[ShareRow], changes: list[Change]) -> list[ShareRow]:
        """Return as many rows as a chart has colours: those that changed, and then the largest."""
        changed = [self._row(self.catalog.positions[change.label]) if change.label else rows[-1] for change in changes]
        ranked = dict.fromkeys([*changed, *sorted(rows, key=lambda row: -row.tagged)])
        return sorted([row for row in ranked if row.tagged][: len(LINE_COLOURS)], key=lambda row: -row.tagged)

    def _chart(self, task: str | None, rows: list[ShareRow]) -> str | None:
        if not (self.trend and self.trend.period):
            return None
        name = task or ""
        periods = {period: group for period, group in self.trend.groups.items() if period != NO_VALUE}
        if grades := self.catalog.scales.get(task):
            return trend_chart(
                list(periods), [[each.means.get(name, np.nan) for each in periods.values()]], len(grades)
            )
        return trend_chart(list(periods), [[share_in(each, name, row) for each in periods.values()] for row in rows])


def share_in(group: TagShares, task: str, row: ShareRow) -> float:
    """Return the share of a group's documents that are tagged with a row's label, or with none of its task."""
    return group.shares.get(row.label.id, 0) if row.label else group.none_by_task[task]
