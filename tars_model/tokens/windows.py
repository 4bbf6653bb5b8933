"""Divides long texts into overlapping windows. Truncating is the case of one window."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tars_model.tokens.sequences import TokenLists, spans

LongText = Literal["truncate", "windows"]
MOST_WINDOWS: dict[str, int] = {"truncate": 1, "windows": 64}


def windows_needed(lengths: np.ndarray, room: np.ndarray | int) -> np.ndarray:
    """Return how many windows of `room` tokens cover a text of each length."""
    return 1 - np.minimum(0, room - lengths) // _stride(room)


def _stride(room: np.ndarray | int) -> np.ndarray:
    # Windows overlap by a quarter, so that a sentence which one cuts is whole in the next.
    return np.maximum(1, room * 3 // 4)


@dataclass(frozen=True)
class Windows:
    """The windows of some texts."""

    tokens: TokenLists
    # The text of each window, ascending.
    owners: np.ndarray

    @classmethod
    def of(cls, texts: TokenLists, room: np.ndarray | int, most: int) -> "Windows":
        """Divide each text into at most `most` windows.

        The last of several ends where its text does, so a text that needs more loses a part of its middle.
        """
        room = np.broadcast_to(room, len(texts))
        counts = np.minimum(windows_needed(texts.lengths, room), most)
        owners = np.repeat(np.arange(len(texts)), counts)
        numbers = spans(np.zeros_like(counts), counts)
        is_last = (numbers > 0) & (numbers == counts[owners] - 1)
        offsets = np.where(is_last, (texts.lengths - room)[owners], numbers * _stride(room)[owners])
        first = texts.cut(room).take(owners)
        return cls(TokenLists(texts.ids, first.starts + offsets, first.lengths), owners)

    def pool(self, scores: np.ndarray) -> np.ndarray:
        """Return each text's scores: for each label, that of the text's best window."""
        firsts = np.flatnonzero(np.diff(self.owners, prepend=-1))
        return scores if len(firsts) == len(scores) else np.maximum.reduceat(scores, firsts)
