"""Find the stored scores of rows that a Delta or Iceberg table has moved to another file.

A delete, an update or a compaction moves unchanged rows into new files. Until the run is complete, the old files' parts
wait in `_replaced`, where their rows are found by the hashes of their texts.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pipeline.output.parts import PART_ERRORS, read_digests
from pipeline.storage.path import StoragePath
from pipeline.storage.threads import in_parallel
from tars_model.texts import DIGEST

# After a rewrite that shuffles rows, reading a part for under one in so many of them costs more than scoring those.
SPARSEST = 1000


class MovedRows(NamedTuple):
    """The documents whose scores are in one replaced part."""

    part: StoragePath
    # Each one's number in that part, and among the documents that were looked up.
    old_rows: np.ndarray
    new_rows: np.ndarray


class ReplacedParts:
    """An index of the texts in the replaced parts, which is built on first use."""

    def __init__(self, parts: Sequence[StoragePath]) -> None:
        self.parts = parts

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return all digests in order, the place of each among all rows, and each part's first place."""
        by_part = in_parallel(_digests_or_none, self.parts)
        digests = np.concatenate(by_part)
        order = np.argsort(digests)
        return digests[order], order, np.cumsum([0, *map(len, by_part)])

    def find(self, digests: np.ndarray) -> list[MovedRows]:
        """Return where the texts with these digests were scored, for each part that is worth reading."""
        if not self.parts or not len(self._index[0]):
            return []
        known, places, starts = self._index
        nearest = np.searchsorted(known, digests).clip(max=len(known) - 1)
        new_rows = np.flatnonzero(known[nearest] == digests)
        found = places[nearest[new_rows]]
        owners = np.searchsorted(starts, found, "right") - 1
        is_worth_reading = np.bincount(owners, minlength=len(self.parts)) > np.diff(starts) // SPARSEST
        return [
            MovedRows(self.parts[owner], found[owners == owner] - starts[owner], new_rows[owners == owner])
            for owner in np.flatnonzero(is_worth_reading).tolist()
        ]


def _digests_or_none(part: StoragePath) -> np.ndarray:
    try:
        return read_digests(part)
    except PART_ERRORS:
        return np.zeros(0, DIGEST)  # it is gone or damaged, so its documents are scored afresh
