from itertools import pairwise

import pytest

from pipeline.output.units import Unit, unfinished
from pipeline.planning.division import group_reads, oversize_parts, pack_reads, split_units


def test_units_cover_exactly_what_is_unfinished_and_reach_every_worker():
    gaps = unfinished({0: 100, 1: 0, 2: 50}, [Unit(0, 10, 30), Unit(2, 0, 50), Unit(0, 30, 40)])
    assert gaps == [Unit(0, 0, 10), Unit(0, 40, 100)]
    units = split_units(gaps, {0: 1000}, workers=4)
    assert [row for unit in units for row in range(unit.start, unit.stop)] == [*range(10), *range(40, 100)]
    assert len(units) > 2 * 4


@pytest.mark.parametrize(("row_groups", "readers"), [([1000], 1), ([250] * 4, 4)])
def test_a_large_row_group_has_one_reader_and_many_groups_have_several(row_groups, readers):
    units = [Unit(0, start, stop) for start, stop in pairwise(range(0, 1001, 10))]
    reads = list(group_reads(units, {0: row_groups}))
    assert len(reads) == readers
    assert [unit for read in reads for unit in read] == units


def test_a_part_that_would_now_take_far_too_long_is_split_unless_its_scores_spare_the_work():
    outdated = {Unit(0, 0, 400): "slow", Unit(0, 400, 801): "slow", Unit(0, 801, 2000): "reusable"}
    assert oversize_parts(outdated, {0: 100}, ample={"reusable"}) == [Unit(0, 400, 801)]


def test_only_small_files_are_packed_and_no_pack_is_more_than_a_unit():
    reads = [[Unit(file, 0, 900 if file == 3 else 60)] for file in range(100)]
    packs = pack_reads(reads, dict.fromkeys(range(100), 1000), workers=1)
    assert [len(pack) for pack in packs] == [3, 1, *[16] * 6]
    assert [read for pack in packs for read in pack] == reads
