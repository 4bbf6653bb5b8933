"""Sort the values of a kept column into groups: days, weeks or months if they are dates, and otherwise by value."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.inputs.columns import as_valid_utf8
from tars_model import InputError

Period = Literal["day", "week", "month"]
# The group of the documents that have no value, or no date in a column of dates.
NO_VALUE = ""
FEWEST_DATES = 0.9
MOST_DAYS = 35
MOST_WEEKS = 26
_ISO_TIME = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d"
_TIME = r"(?i)(\d)(T|,? +(at )?)\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([AP]M)? ?(Z|UTC|GMT)? ?([+-]\d\d(:?\d\d)?)?"
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", re.IGNORECASE)
_CLEAR_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_DAY_FIRST = ("%d %m %Y", "%d %m %y")
_MONTH_FIRST = ("%m %d %Y", "%m %d %y")


class Grouping(NamedTuple):
    """The group of each value, in the order of the groups. A period is named by its first day, or as `2026-03`."""

    period: Period | None
    groups: dict[str, str]
    # The values that are no dates, in a column of dates.
    strays: list[str]


def distinct_values(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """Return a column's distinct values as text without any time of day, and each row's place among them."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.date32())  # the day in the column's own zone
    elif pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    elif (
        column.type in (pa.string(), pa.large_string()) and pc.all(pc.match_substring_regex(column, _ISO_TIME)).as_py()
    ):
        column = pc.utf8_slice_codeunits(column, 0, len("2026-01-31"))  # far faster than the pattern for any time
    stored = column.combine_chunks().dictionary_encode("encode")
    texts = as_valid_utf8(stored.dictionary.cast(pa.string())).fill_null(NO_VALUE)
    values = pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, _TIME, r"\1")).dictionary_encode()
    return values.dictionary.to_pylist(), values.indices.to_numpy()[stored.indices.to_numpy()]


def group_values(documents: Mapping[str, int], source: str) -> Grouping:
    """Group the values that `documents` counts. `source` names their column in messages."""
    values = [value for value in documents if value != NO_VALUE]
    days, unclear = _as_dates(values)
    weights = [documents[value] for value in days]
    if not days or sum(weights) < FEWEST_DATES * sum(documents[value] for value in values):
        return Grouping(None, {value: value for value in sorted(documents, key=_natural_order)}, [])
    if unclear:
        raise InputError(
            f"{source} has dates such as {unclear[0]!r}, and its values do not show whether the day or the month "
            "comes first. Write them as 2026-01-31 in the corpus, and score it again."
        )
    # Without its ends, so that a placeholder such as 9999-12-31 does not decide the period.
    ordinals = [day.toordinal() for day in days.values()]
    span = np.ptp(np.quantile(ordinals, [0.01, 0.99], weights=weights, method="inverted_cdf"))
    period: Period = "month"
    if span < 7 * MOST_WEEKS:
        period = "day" if span < MOST_DAYS else "week"
    groups = {value: _period_of(days[value], period) for value in sorted(days, key=days.__getitem__)}
    undated = {value: NO_VALUE for value in documents if value not in days}
    return Grouping(period, groups | undated, [value for value in values if value not in days])


def _as_dates(values: list[str]) -> tuple[dict[str, date], list[str]]:
    """Return the values that are dates, and those of them that stay unclear.

    The whole column decides whether the day or the month comes first. Where dots are written, the day does.
    """
    day_first, month_first = (
        {value: day for value in values if (day := _parse(value, formats))} for formats in (_DAY_FIRST, _MONTH_FIRST)
    )
    if len(day_first) != len(month_first):
        return max(day_first, month_first, key=len), []
    return day_first, [value for value, day in day_first.items() if month_first.get(value) != day and "." not in value]


def _parse(value: str, formats: tuple[str, ...]) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(value)
    words = " ".join(re.split(r"[\s,./-]+", _WEEKDAY.sub("", value)))
    # The version 1.2.10 is no date.
    if words.count(" ") == 2 and not re.fullmatch(r"(\d\.\d+|\d+\.\d)\.\d\d", value):
        for layout in (*_CLEAR_FORMATS, *formats):
            with suppress(ValueError):
                return datetime.strptime(words, layout).date()
    return None


def _period_of(day: date, period: Period) -> str:
    if period == "month":
        return day.isoformat()[: len("2026-01")]
    return (day - timedelta(day.weekday()) if period == "week" else day).isoformat()


def _natural_order(value: str) -> tuple[int, float, str]:
    """Sort numbers by size, then other values by the alphabet, then the lack of a value."""
    if re.fullmatch(r"-?\d+(\.\d+)?", value):
        return 0, float(value), value
    return 1 + (value == NO_VALUE), 0, value.casefold()
