"""Work units: ranges of rows of one file, the grain of parallelism, of progress and of resuming."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.corpus.files import InputFile

UNITS_PER_READ = 16


class Unit(NamedTuple):
    # The file's number in the manifest.
    file: int
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


def unfinished(wanted: Mapping[int, int], finished: Iterable[Unit]) -> list[Unit]:
    """What the finished units leave of the first `wanted[file]` rows of each file."""
    gaps, reached = [], dict.fromkeys(wanted, 0)
    ends = (Unit(file, rows, rows) for file, rows in wanted.items())
    for unit in [*sorted(unit for unit in finished if unit.file in wanted), *ends]:
        if unit.start > reached[unit.file]:
            gaps.append(Unit(unit.file, reached[unit.file], unit.start))
        reached[unit.file] = unit.stop
    return sorted(gaps)


def split_units(gaps: Sequence[Unit], most_rows: Mapping[int, int], workers: int) -> list[Unit]:
    """Units of at most `most_rows[file]`. They shrink toward the end, so that the workers finish together."""
    remaining = total = sum(gap.rows for gap in gaps)
    units = []
    for gap in gaps:
        start, most = gap.start, most_rows[gap.file]
        # A worker takes two units at a time, so even a small corpus needs several for each.
        least = math.ceil(min(most / 8, total / (12 * workers)))
        while start < gap.stop:
            rows = min(most, gap.stop - start, max(least, remaining // (3 * workers)))
            units.append(Unit(gap.file, start, start + rows))
            start, remaining = start + rows, remaining - rows
    return units


def group_reads(units: Sequence[Unit], files: Mapping[int, InputFile]) -> Iterator[list[Unit]]:
    """Units for one reader each. Reading cannot start inside a row group, so a large group has a single reader."""
    read: list[Unit] = []
    group_ends, first_group = np.zeros(0), 0
    for unit in units:
        if is_new_file := not read or unit.file != read[0].file:
            group_ends = np.cumsum(files[unit.file].row_groups)
        group = int(np.searchsorted(group_ends, unit.start, "right"))
        if is_new_file or (group != first_group and (len(read) >= UNITS_PER_READ or unit.start != read[-1].stop)):
            if read:
                yield read
            read, first_group = [], group
        read.append(unit)
    if read:
        yield read
