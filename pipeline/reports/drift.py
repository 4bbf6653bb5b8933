"""How one output differs from another."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pipeline.corpus.units import Unit
from pipeline.reports.stored import StoredOutput
from pipeline.reports.survey import Survey
from tars_model.tags import Tags

MOST_MOVES = 15


@dataclass(frozen=True)
class LabelDrift:
    """Shares of the scored documents. None where the catalog lacks the label."""

    label: str
    before: float | None
    now: float | None

    @property
    def change(self) -> float:
        return (self.now or 0) - (self.before or 0)


@dataclass(frozen=True, kw_only=True)
class Drift:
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
    """Is shown the newer output's parts as they are read."""

    def __init__(self, new: StoredOutput, old: StoredOutput) -> None:
        self.new, self.old, self.survey = new, old, Survey(old.decider)
        self.common, self.moves = 0, Counter[tuple[int, int]]()
        self.units: dict[int, list[Unit]] = {}
        for unit, tags in old:
            self.survey.add(tags)
            self.units.setdefault(unit.file, []).append(unit)
        self.files = {record.fingerprint: number for number, record in old.records.items() if record.fingerprint}
        self.best_of = lru_cache(1)(lambda unit: old.tags(unit).best)
        # The last entry is for -1, which means no label; -2 is a label that has gone.
        self.renumbered = np.array(
            [*(new.decider.catalog.positions.get(id_, -2) for id_ in old.decider.catalog.ids), -1]
        )

    def add(self, unit: Unit, tags: Tags) -> None:
        units, best = self.units.get(self.files.get(self.new.records[unit.file].fingerprint, -1), []), tags.best
        first = bisect_left(units, unit.start + 1, key=lambda old: old.stop)
        for old in units[first : bisect_left(units, unit.stop, key=lambda old: old.start)]:
            rows = np.arange(max(unit.start, old.start), min(unit.stop, old.stop))
            before, now = self.best_of(old)[rows - old.start], best[rows - unit.start]
            moved = self.renumbered[before] != now
            self.common += len(rows)
            self.moves.update(zip(before[moved].tolist(), now[moved].tolist(), strict=True))

    def drift(self, survey: Survey) -> Drift:
        before, now = _shares(self.survey), _shares(survey)
        labels = [LabelDrift(id_, before.get(id_), now.get(id_)) for id_ in now | before]
        old_ids, new_ids = [*before, None], [*now, None]
        return Drift(
            against=str(self.old.path),
            changes=self.old.manifest.changes(self.new.manifest),
            labels=sorted(labels, key=lambda label: -abs(label.change)),
            common=self.common,
            relabelled=self.moves.total(),
            moves=[(old_ids[old], new_ids[new], count) for (old, new), count in self.moves.most_common(MOST_MOVES)],
        )


def _shares(survey: Survey) -> dict[str, float]:
    return dict(zip(survey.decider.catalog.ids, (survey.counts / max(1, survey.scored)).tolist(), strict=True))
