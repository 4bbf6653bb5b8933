"""Work units are the grain of parallelism, of progress and of resuming."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple


class Unit(NamedTuple):
    """A unit is a range of rows of one input file."""

    # The file's number in the manifest.
    file: int
    start: int
    stop: int

    @property
    def rows(self) -> int:
        """Return the number of rows."""
        return self.stop - self.start


# A corpus with no rows still gets one empty part, so that readers can find the schema.
EMPTY_UNIT = Unit(0, 0, 0)


def overlapping(units: Sequence[Unit], other: Unit) -> Sequence[Unit]:
    """Return those of one file's ascending units that share row numbers with `other`."""
    first = bisect_left(units, other.start + 1, key=lambda unit: unit.stop)
    last = bisect_left(units, other.stop, key=lambda unit: unit.start)
    return units[first:last]


def unfinished(wanted: Mapping[int, int], finished: Iterable[Unit]) -> list[Unit]:
    """Return the gaps that the finished units leave in the first `wanted[file]` rows of each file."""
    gaps = []
    reached = dict.fromkeys(wanted, 0)
    ends = (Unit(file, rows, rows) for file, rows in wanted.items())
    for unit in [*sorted(unit for unit in finished if unit.file in wanted), *ends]:
        if unit.start > reached[unit.file]:
            gaps.append(Unit(unit.file, reached[unit.file], unit.start))
        reached[unit.file] = max(reached[unit.file], unit.stop)
    return sorted(gaps)
