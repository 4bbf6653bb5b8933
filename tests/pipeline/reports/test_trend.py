"""Groups of dates and values, and the changes between them."""

from collections import Counter
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from pipeline.reports.changes import find_changes
from pipeline.reports.groups import distinct_values, group_values
from pipeline.reports.shares import Indicators
from tars_model import Catalog, InputError, Label

WEEKS = [f"week {number}" for number in range(12)]


def grouped(values, kind=None):
    distinct, places = distinct_values(pa.chunked_array([values], kind))
    own = [distinct[place] for place in places]
    period, groups, _ = group_values(Counter(own), "The column")
    return period, [groups[value] for value in own]


@pytest.mark.parametrize(
    "values",
    [
        [date(2026, 1, 2), date(2026, 1, 31), None],
        [datetime(2026, 1, 2, 23, 59), datetime(2026, 1, 31), None],
        ["2026-01-02T23:59:00-08:00", "2026-01-31 00:00:01.5", None],
        ["2026-01-02", " 2026-01-31 08:00 ", ""],
        ["1/2/2026 11:35 PM", "1/31/2026 1:00 AM", ""],
        ["02/01/26", "31/01/26 17:00", " "],
        ["2.1.2026", "31.01.2026, 17:00:00", None],
        ["2 Jan 2026", "January 31, 2026", None],
        ["Fri, 02 Jan 2026 10:00:00 +0000", "Sat Jan 31 11:35:52 +0000 2026", None],
        [20260102, 20260131, None],
    ],
)
def test_dates_are_read_as_people_and_programs_write_them(values):
    assert grouped(values) == ("day", ["2026-01-02", "2026-01-31", ""])


def test_a_time_with_a_zone_is_on_that_zones_day():
    assert grouped([datetime(2026, 1, 2, 23, tzinfo=UTC)], pa.timestamp("s", "+09:00"))[1] == ["2026-01-03"]


def test_dates_that_can_be_read_in_two_ways_are_refused():
    with pytest.raises(InputError, match=r"'01/02/2026'.*day or the month"):
        grouped(["01/02/2026", "03/04/2026"])


@pytest.mark.parametrize(
    ("days", "period", "first"), [(30, "day", "2026-01-01"), (90, "week", "2025-12-29"), (400, "month", "2026-01")]
)
def test_the_period_suits_the_span_whatever_a_placeholder_says(days, period, first):
    values = [str(date(2026, 1, 1) + timedelta(row % days)) for row in range(400)]
    found, groups = grouped([*values, "9999-12-31", "unknown"])
    assert (found, groups[0], groups[-1]) == (period, first, "")


def test_other_values_are_groups_as_they_are():
    assert grouped(["1.2.10", "1.10.10"]) == (None, ["1.2.10", "1.10.10"])
    assert grouped([10.0, 2.5, float("nan")]) == (None, ["10", "2.5", ""])
    assert list(group_values(dict.fromkeys(["b", "", "10", "A", "9"], 1), "").groups) == ["9", "10", "A", "b", ""]


def changes(shares, period, generator, task_type=None):
    catalog = Catalog(Label(str(number), task_type=task_type) for number in range(len(shares[0])))
    counts = np.array([[*generator.multinomial(300, own), 0] for own in shares])
    return find_changes(Indicators(catalog), WEEKS[: len(shares)], counts.sum(1), counts, period)


@pytest.mark.parametrize("period", ["month", None])
def test_chance_alone_seldom_gives_a_change_even_for_rare_labels(period):
    generator = np.random.default_rng(0)
    assert (
        sum(bool(changes([[0.6, 0.3, 0.09, 0.009, 0.001]] * 12, period, generator, "scale")) for _ in range(200)) <= 10
    )


def test_a_step_and_a_spike_are_told_apart_and_a_scales_mean_is_followed():
    generator = np.random.default_rng(0)
    shares = np.array([[0.6, 0.3, 0.1]] * 7 + [[0.4, 0.3, 0.3]] * 5)
    found = {change.label or change.measure: change for change in changes(shares, "month", generator, "scale")}
    assert {(name, change.group, change.is_lasting) for name, change in found.items()} == {
        (name, "week 7", True) for name in ("0", "2", "mean")
    }
    assert [found["mean"].otherwise, found["mean"].value] == pytest.approx([1.5, 1.9], abs=0.05)
    assert found["2"].text.startswith("2 rose from")
    spike = changes([[0.9, 0.1]] * 5 + [[0.6, 0.4]] + [[0.9, 0.1]] * 6, "month", generator)
    assert {(change.group, change.is_lasting) for change in spike} == {("week 5", False)}
