"""Divide a plan's work into units for the workers, and group the units for the readers."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence

import numpy as np

from pipeline.output.units import Unit

OVERSIZE = 4
UNITS_PER_READ = 16
SMALL_SHARE = 1 / 16
MOST_PACKED = 256


def oversize_parts(outdated: Mapping[Unit, str], most_rows: Mapping[int, int], ample: Container[str]) -> list[Unit]:
    """Return the outdated parts that would now take far too long for one unit, and so must be split.

    Splitting a part gives up its stored scores, so it is not done where its recipe is among those with `ample` ones.
    """
    return [
        unit for unit, recipe in outdated.items() if recipe not in ample and unit.rows > OVERSIZE * most_rows[unit.file]
    ]


def split_units(gaps: Sequence[Unit], most_rows: Mapping[int, int], workers: int) -> list[Unit]:
    """Split gaps into units of at most `most_rows[file]`, smaller toward the end so that workers finish together."""
    remaining = total = sum(gap.rows for gap in gaps)
    units = []
    for gap in gaps:
        start = gap.start
        most = most_rows[gap.file]
        # A worker takes two units at a time, so even a small corpus needs several for each.
        least = math.ceil(min(most / 8, total / (12 * workers)))
        while start < gap.stop:
            rows = min(most, gap.stop - start, max(least, remaining // (3 * workers)))
            units.append(Unit(gap.file, start, start + rows))
            start = start + rows
            remaining = remaining - rows
    return units


def group_reads(units: Sequence[Unit], row_groups: Mapping[int, Sequence[int]]) -> Iterator[list[Unit]]:
    """Group the units by reader. Reading cannot start inside a row group, so a large group has a single reader."""
    read: list[Unit] = []
    group_ends = np.zeros(0)
    first_group = 0
    for unit in units:
        if is_new_file := not read or unit.file != read[0].file:
            group_ends = np.cumsum(row_groups[unit.file])
        group = int(np.searchsorted(group_ends, unit.start, "right"))
        if is_new_file or (group != first_group and (len(read) >= UNITS_PER_READ or unit.start != read[-1].stop)):
            if read:
                yield read
            read = []
            first_group = group
        read.append(unit)
    if read:
        yield read


def pack_reads(reads: Sequence[list[Unit]], most_rows: Mapping[int, int], workers: int) -> list[list[list[Unit]]]:
    """Pack reads of one small unit each together, up to a unit's work, so that they are scored as one."""
    most_reads = min(MOST_PACKED, math.ceil(len(reads) / (4 * workers)))
    packs: list[list[list[Unit]]] = []
    room = 0.0
    for read in reads:
        share = read[0].rows / most_rows[read[0].file]
        is_small = len(read) == 1 and read[0].start == 0 and share <= SMALL_SHARE
        if not is_small or share > room or len(packs[-1]) == most_reads:
            packs.append([])
            room = float(is_small)
        packs[-1].append(read)
        room -= share
    return packs
