"""Count the tags by the values of a kept column, in memory that grows with the values and not with the documents."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from pipeline.messages import counted
from pipeline.reports.changes import Change, find_changes
from pipeline.reports.groups import NO_VALUE, Period, distinct_values, group_values
from pipeline.reports.shares import Indicators, TagShares
from pipeline.reports.stored import StoredOutput
from tars_model.errors import InputError, listing
from tars_model.tables.base import TableRequest

if TYPE_CHECKING:
    import pandas as pd

MOST_VALUES = 1000
# Every day of a century fits.
MOST_DAYS = 40_000


@dataclass(frozen=True, kw_only=True)
class Trend:
    """The tags' shares in each group of a column. No audit corrects them."""

    column: str
    # None unless the column holds dates.
    period: Period | None
    # In their order. The group "" has the documents with no value.
    groups: dict[str, TagShares]
    changes: list[Change]

    def to_pandas(self) -> pd.DataFrame:
        """Return the shares, with a row for each group and a column for each label that some document has."""
        import pandas as pd

        rows = [group.shares for group in self.groups.values()]
        return pd.DataFrame(rows, pd.Index(list(self.groups), name=self.column)).fillna(0).sort_index(axis=1)


class TrendCounts:
    """The counts behind a `Trend`, added up a part at a time."""

    def __init__(self, output: StoredOutput, column: str, indicators: Indicators) -> None:
        self.column = column
        self.stored_name = _stored_name(output, column)
        self.source = f"The column {column!r} of {output.path}"
        self.indicators = indicators
        # Each value's row in the counts.
        self.values: dict[str, int] = {}
        self.documents = np.zeros(0, np.int64)
        self.counts = csr_array((0, indicators.width), dtype=np.int64)
        self.notices: list[str] = []

    def add(self, carried: pa.Table, indicators: csr_array) -> None:
        """Count more documents, given their kept column and their indicators."""
        # A part that is not yet up to date may lack the column.
        column = carried[0] if carried.num_columns else pa.chunked_array([[NO_VALUE] * indicators.shape[0]])
        try:
            values, places = distinct_values(column)
        except pa.ArrowException:
            raise InputError(f"{self.source} holds {column.type}. Give --by dates, texts or numbers.") from None
        numbers = np.array([self.values.setdefault(value, len(self.values)) for value in values])
        self._check_count(MOST_DAYS)
        scored = np.flatnonzero(np.diff(indicators.indptr))
        shape = len(self.values), len(column)
        members = csr_array((np.ones(len(scored), np.int64), (numbers[places[scored]], scored)), shape)
        self.documents = np.pad(self.documents, (0, len(self.values) - len(self.documents))) + members.sum(1)
        self.counts.resize(len(self.values), self.indicators.width)
        self.counts += members @ indicators

    def trend(self) -> Trend:
        """Return the shares of each group, and the changes between them."""
        sizes = {value: size for value, size in zip(self.values, self.documents.tolist(), strict=True) if size}
        period, groups, strays = group_values(sizes, self.source)
        if not period:
            self._check_count(MOST_VALUES)
        if strays:
            self.notices.append(
                f"{self.source} has no date for {counted(sum(map(sizes.__getitem__, strays)), 'document')}, but "
                f"{listing(strays, 3)}. They are in no {period}."
            )
        rows: dict[str, list[int]] = {}
        for value, group in groups.items():
            rows.setdefault(group, []).append(self.values[value])
        documents = np.array([self.documents[own].sum() for own in rows.values()])
        counts = np.array([self.counts[own].sum(0) for own in rows.values()])
        # The documents with no date come last, and are at no point in time.
        tested = len(rows) - bool(period and NO_VALUE in rows)
        return Trend(
            column=self.column,
            period=period,
            groups={name: self.indicators.shares(int(documents[at]), counts[at]) for at, name in enumerate(rows)},
            changes=find_changes(self.indicators, list(rows)[:tested], documents[:tested], counts[:tested], period),
        )

    def _check_count(self, most: int) -> None:
        if len(self.values) > most:
            raise InputError(
                f"{self.source} has over {MOST_VALUES:,} different values, such as {listing(self.values, 2)}. "
                "Give --by a column with fewer, or one with dates such as 2026-01-31."
            )


def _stored_name(output: StoredOutput, column: str) -> str:
    """Return the name that a kept column has in the parts. It may be given by that or by the input's name."""
    kept = output.manifest.settings["keep"]
    stored = output.manifest.carried.names[1:]
    names = dict(zip(stored, stored, strict=True)) | dict(zip(kept, stored, strict=True))
    for _, name in TableRequest((column,)).find_in(list(names)):
        return names[name]
    raise InputError(
        f"{output.path} has no column {column!r} for --by: it kept {listing(kept, 20) or 'none'}. "
        "Score again with --keep for that column and --on-change rescore, which reuses the scores."
    )
