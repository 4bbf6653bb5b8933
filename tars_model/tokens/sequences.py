"""Holds model inputs as references to their pieces, and pads them only when a batch is asked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

# Padding is wasted arithmetic, so a batch ends early when its rows get this much shorter than its first.
SHORTEST_SHARE = 0.8


@dataclass(frozen=True)
class TokenLists:
    """Lists of token ids of any length, as spans of one array."""

    ids: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, lists: Sequence[Sequence[int]]) -> TokenLists:
        """Return Python lists of ids as one `TokenLists`."""
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        return cls(np.fromiter(chain.from_iterable(lists), np.int32), np.cumsum(lengths) - lengths, lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, rows: np.ndarray) -> TokenLists:
        """Return the lists at these rows, without copying their ids."""
        return TokenLists(self.ids, self.starts[rows], self.lengths[rows])

    def cut(self, most: int | np.ndarray) -> TokenLists:
        """Return the first `most` tokens of each list."""
        return TokenLists(self.ids, self.starts, np.minimum(self.lengths, most))

    def followed_by(self, other: TokenLists) -> TokenLists:
        """Return these lists, and then the other's."""
        starts = np.concatenate([self.starts, len(self.ids) + other.starts])
        return TokenLists(np.concatenate([self.ids, other.ids]), starts, np.concatenate([self.lengths, other.lengths]))

    def as_tuples(self) -> list[tuple[int, ...]]:
        """Return each list as a tuple, which can be hashed."""
        bounds = zip(self.starts.tolist(), (self.starts + self.lengths).tolist(), strict=True)
        return [tuple(self.ids[start:stop].tolist()) for start, stop in bounds]

    def flat(self) -> np.ndarray:
        """Return the ids of all lists, end to end."""
        ends = self.starts + self.lengths
        breaks = np.flatnonzero(self.starts[1:] != ends[:-1])
        if len(breaks) >= len(self) // 16:
            return self.ids[spans(self.starts, self.lengths)]
        # Most lists lie end to end already, and are copied in long runs.
        runs = zip(self.starts[[0, *(breaks + 1)]], ends[[*breaks, -1]], strict=True)
        return np.concatenate([self.ids[start:stop] for start, stop in runs])


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the ranges [start, start + length), one after the other."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


class LayoutSlot(NamedTuple):
    """A part of an input: a special token, or (where `token` is None) the next list of tokens."""

    token: int | None
    segment: int


class Batch(NamedTuple):
    """A network's padded inputs, with a row for each sequence."""

    ids: np.ndarray
    segments: np.ndarray
    mask: np.ndarray
    # For each row, how many leading tokens are a prompt that pooling leaves out.
    skip: np.ndarray

    def narrowed(self) -> Batch:
        """Return the batch in small integer types, to be sent to another process."""
        return Batch(self.ids.astype(np.int32), self.segments.astype(np.int8), self.mask.astype(np.int8), self.skip)

    def halves(self) -> list[Batch]:
        """Split the batch's rows into two batches."""
        return [Batch(*arrays) for arrays in zip(*(np.array_split(array, 2) for array in self), strict=True)]


@dataclass(frozen=True)
class Sequences:
    """Inputs of a network: a layout of special tokens, and the lists of tokens that go between them."""

    layout: Sequence[LayoutSlot]
    parts: Sequence[TokenLists]
    # None where the model cannot take padding on the right; batches then hold one length only.
    pad_id: int | None
    skip: int = 0

    @property
    def lengths(self) -> np.ndarray:
        """Return each sequence's number of tokens, special ones included."""
        return np.sum([part.lengths for part in self.parts], axis=0) + len(self.layout) - len(self.parts)

    def plan(
        self, token_budget: int, shortest_share: float = SHORTEST_SHARE, width_step: int = 1
    ) -> Iterator[np.ndarray]:
        """Yield the rows of each batch, longest first, so that a lack of memory shows at once."""
        lengths = self.lengths
        order = np.argsort(-lengths, kind="stable")
        negated = -lengths[order]
        start = 0
        while start < len(order):
            longest = max(1, -negated[start] + negated[start] % width_step)
            alike = negated[start] if self.pad_id is None else negated[start] * shortest_share + 1
            stop = min(start + max(1, token_budget // longest), int(np.searchsorted(negated, alike, "right")))
            yield order[start:stop]
            start = stop

    def take(self, rows: np.ndarray) -> Sequences:
        """Return the sequences at these rows."""
        return replace(self, parts=[part.take(rows) for part in self.parts])

    def batch(self, rows: np.ndarray, width_step: int = 1) -> Batch:
        """Return these rows as a batch, padded to a multiple of `width_step` if the model can take padding."""
        taken = self.take(rows)
        lengths = taken.lengths
        width = int(lengths.max())
        if self.pad_id is not None:
            width += -width % width_step
        ids = np.full(len(rows) * width, self.pad_id or 0, np.int64)
        segments = np.zeros_like(ids)
        cursor = np.arange(len(rows)) * width
        remaining = iter(taken.parts)
        for slot in self.layout:
            if slot.token is None:
                part = next(remaining)
                indices = spans(cursor, part.lengths)
                ids[indices] = part.flat()
                segments[indices] = slot.segment
                cursor = cursor + part.lengths
            else:
                ids[cursor] = slot.token
                segments[cursor] = slot.segment
                cursor = cursor + 1
        mask = (np.arange(width) < lengths[:, None]).astype(np.int64)
        return Batch(ids.reshape(-1, width), segments.reshape(-1, width), mask, np.full(len(rows), self.skip))
