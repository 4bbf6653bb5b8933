"""Defines the scores and statuses that every classifier returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import numpy as np

from tars_model.catalog import Catalog

if TYPE_CHECKING:
    import pandas as pd


class Status(IntEnum):
    """What became of a text. Only the first two have scores."""

    OK = 0
    TRUNCATED = 1
    EMPTY = 2
    INVALID = 3
    FAILED = 4
    # It is in a language that the default model cannot read.
    UNREADABLE = 5


STATUS_NAMES = [status.name.lower() for status in Status]


@dataclass(frozen=True)
class Scores:
    """P(True | label, text), a row per text. `np.asarray(scores)` has a column per label, NaN where unscored."""

    catalog: Catalog
    values: np.ndarray
    status: np.ndarray
    # Behind a shortlist, the catalog position of each value; otherwise the columns are the catalog.
    # Either way, all labels in one column are of one task.
    positions: np.ndarray | None = None
    # How many of the values were recalled from an earlier run, or shown by it not to matter.
    recalled: int = 0
    # Whether a text that has scores may lack some, as with labels for each row. Those are NaN.
    has_gaps: bool = False
    # In a cascade, how many of the texts went on to the encoder.
    passed_on: int = 0

    def __len__(self) -> int:
        return len(self.values)

    @property
    def scored(self) -> np.ndarray:
        """Whether each text has scores."""
        return self.status <= Status.TRUNCATED

    @property
    def computed(self) -> int:
        """How many scores the model was run for."""
        if self.has_gaps:
            return int(np.isfinite(self.values).sum()) - self.recalled
        return int(self.scored.sum()) * self.values.shape[1] - self.recalled

    @property
    def statuses(self) -> list[str]:
        """The status of each text, as the output names it."""
        return [STATUS_NAMES[status] for status in self.status]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.positions is None:
            return np.array(self.values, dtype=dtype, copy=copy)
        dense = np.full((len(self), len(self.catalog)), np.nan, dtype or np.float32)
        np.put_along_axis(dense, self.positions, self.values, axis=1)
        return dense

    def to_pandas(self) -> pd.DataFrame:
        """Return a data frame with a row for each text, and a column for each label's id."""
        import pandas as pd

        return pd.DataFrame(np.asarray(self), columns=list(self.catalog.ids))

    def _repr_html_(self) -> str:
        return self.to_pandas().to_html(max_rows=20, max_cols=20, float_format="{:.3f}".format)

    def between(self, start: int, stop: int) -> Scores:
        """Return the scores of a range of the texts. None of the values may have been recalled."""
        positions = None if self.positions is None else self.positions[start:stop]
        own = replace(self, values=self.values[start:stop], status=self.status[start:stop], positions=positions)
        # The count is not kept for each text, so the first range has all of it.
        return replace(own, passed_on=0) if start else own

    @staticmethod
    def concatenate(chunks: Sequence[Scores]) -> Scores:
        """Join the chunks' texts, one after the other."""
        positions = [chunk.positions for chunk in chunks if chunk.positions is not None]
        return Scores(
            chunks[0].catalog,
            np.concatenate([chunk.values for chunk in chunks]),
            np.concatenate([chunk.status for chunk in chunks]),
            np.concatenate(positions) if positions else None,
            sum(chunk.recalled for chunk in chunks),
            chunks[0].has_gaps,
            sum(chunk.passed_on for chunk in chunks),
        )


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Turn logits into float32 scores from 0 to 1."""
    with np.errstate(over="ignore"):
        return (1 / (1 + np.exp(-logits))).astype(np.float32, copy=False)
