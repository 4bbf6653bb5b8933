"""What a dual model makes of texts. With these kept, a new catalog needs no pass through the encoder."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class TextVectors:
    # A row for each text: a unit vector, or zeros where there is nothing to score.
    vectors: np.ndarray
    truncated: np.ndarray

    def __len__(self) -> int:
        return len(self.truncated)

    def take(self, rows: np.ndarray) -> TextVectors:
        return TextVectors(self.vectors[rows], self.truncated[rows])
