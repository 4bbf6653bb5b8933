"""Holds the vectors of texts, with which a dual model scores a new catalog without running its encoder."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class TextVectors:
    """A vector for each text, and whether the text was cut to make it."""

    # A row for each text: a unit vector, or zeros where there is nothing to score.
    vectors: np.ndarray
    truncated: np.ndarray

    def __len__(self) -> int:
        return len(self.truncated)

    def take(self, rows: np.ndarray) -> TextVectors:
        """Return the vectors at these rows."""
        return TextVectors(self.vectors[rows], self.truncated[rows])
