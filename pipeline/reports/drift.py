"""Measure how one output differs from an earlier one."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pipeline.output.units import Unit, overlapping
from pipeline.reports.statistics import ScoreStatistics
from pipeline.reports.stored import StoredOutput
from tars_model.decisions.tags import Tags

MOST_MOVES = 15


@dataclass(frozen=True)
class LabelDrift:
    """A label's share of the scored documents in each output. It is None where the catalog lacks the label."""

    label: str
    before: float | None
    now: float | None

    @property
    def change(self) -> float:
        """Return how much the share has grown."""
        return (self.now or 0) - (self.before or 0)


@dataclass(frozen=True, kw_only=True)
class Drift:
    """The differences between two outputs."""

    against: str
    changes: list[str]
    # The largest change first.
    labels: list[LabelDrift]
    # Documents that both outputs took from the same file, and how many of them have another best label now.
    common: int
    relabelled: int
    # The commonest changes of best label: from, to, and how many.
    moves: list[tuple[str | None, str | None, int]]


class Comparison:
    """An earlier output, which is compared with each part of a newer one as that is read."""

    def __init__(self, new: StoredOutput, old: StoredOutput) -> None:
        self.new = new
        self.old = old
        self.statistics = ScoreStatistics(old.decider)
        self.common = 0
        self.moves = Counter[tuple[int, int]]()
        self.units: dict[int, list[Unit]] = {}
        for unit, tags in old:
            self.statistics.add(tags)
            self.units.setdefault(unit.file, []).append(unit)
        # A file that is now read as another number of rows cannot be compared row by row.
        self.files = {(file.fingerprint, file.rows): number for number, file in old.records.items() if file.fingerprint}
        self.best_of = lru_cache(1)(lambda unit: old.tags(unit).best)
        # The last entry is for -1, which means no label; -2 is a label that has gone.
        self.renumbered = np.array(
            [*(new.decider.catalog.positions.get(id_, -2) for id_ in old.decider.catalog.ids), -1]
        )

    def add(self, unit: Unit, tags: Tags) -> None:
        """Count the documents of a newer part whose best label has changed."""
        file = self.new.records[unit.file]
        units = self.units.get(self.files.get((file.fingerprint, file.rows), -1), [])
        best = tags.best
        for old in overlapping(units, unit):
            rows = np.arange(max(unit.start, old.start), min(unit.stop, old.stop))
            before = self.best_of(old)[rows - old.start]
            now = best[rows - unit.start]
            moved = self.renumbered[before] != now
            self.common += len(rows)
            self.moves.update(zip(before[moved].tolist(), now[moved].tolist(), strict=True))

    def drift(self, statistics: ScoreStatistics) -> Drift:
        """Return the differences, given the statistics of the whole newer output."""
        before = _shares(self.statistics)
        now = _shares(statistics)
        labels = [LabelDrift(id_, before.get(id_), now.get(id_)) for id_ in now | before]
        old_ids = [*before, None]
        new_ids = [*now, None]
        return Drift(
            against=str(self.old.path),
            changes=self.old.manifest.changes(self.new.manifest),
            labels=sorted(labels, key=lambda label: -abs(label.change)),
            common=self.common,
            relabelled=self.moves.total(),
            moves=[(old_ids[old], new_ids[new], count) for (old, new), count in self.moves.most_common(MOST_MOVES)],
        )


def _shares(statistics: ScoreStatistics) -> dict[str, float]:
    return dict(
        zip(statistics.decider.catalog.ids, (statistics.counts / max(1, statistics.scored)).tolist(), strict=True)
    )
