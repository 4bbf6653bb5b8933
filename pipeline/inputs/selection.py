"""Chooses which rows of a dataset are trained on, and which are held out."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tars_model.fingerprints import DIGITS
from tars_model.texts import visible_texts
from tars_model.training.examples import EXAMPLE_SCHEMA

FEWEST_ROWS_TO_HOLD_OUT = 400
HELD_OUT_SHARE = 0.1
# A label with fewer examples than this needs all of them.
RARE = 12

Rows = Iterable[tuple[pa.Array, list[list[int]]]]


@dataclass(frozen=True)
class Selection:
    """Some rows of a dataset that can be read again."""

    rows: Rows
    dataset: int
    chosen: np.ndarray

    def __len__(self) -> int:
        return int(self.chosen.sum())

    def tables(self, raw_text: bool = False) -> Iterator[pa.Table]:
        """Yield the chosen rows as training examples, with their texts as the model is to read them."""
        start = 0
        for texts, labels in self.rows:
            chosen = self.chosen[start : start + len(texts)]
            start += len(texts)
            numbers = np.zeros(len(texts), np.int64)  # given when the rows are shuffled
            read = texts if raw_text else visible_texts(texts)
            columns = [numbers, numbers + self.dataset, read, labels, [[1.0] * len(row) for row in labels]]
            yield pa.table(columns, schema=EXAMPLE_SCHEMA).filter(chosen)


def read_labels_and_fingerprint(rows: Rows) -> tuple[list[list[int]], str]:
    """Return each row's labels, and a fingerprint of the content that ignores its format and its files."""
    digest = hashlib.sha256()
    all_labels = []
    for texts, labels in rows:
        for text, row in zip(texts.to_pylist(), labels, strict=True):
            digest.update(f"{row}{len(text)}:{text}".encode())
        all_labels += labels
    return all_labels, digest.hexdigest()[:DIGITS]


def choose_shots(labels: Sequence[Sequence[int]], shots: int, seed: int) -> np.ndarray:
    """Choose random rows until each label has `shots` of them. Rows with no label count as one more label."""
    chosen = np.zeros(len(labels), bool)
    counts = Counter[int]()
    for row in np.random.default_rng(seed).permutation(len(labels)):
        own = labels[row] or [-1]
        if any(counts[label] < shots for label in own):
            chosen[row] = True
            counts.update(own)
    return chosen


def choose_held_out(labels: Sequence[Sequence[int]], most: int, seed: int) -> np.ndarray:
    """Choose up to `most` rows to validate on, none with a rare label. A small dataset gives up none."""
    held_out = np.zeros(len(labels), bool)
    counts = Counter(label for row in labels for label in row)
    spare = np.flatnonzero([all(counts[label] >= RARE for label in row) for row in labels])
    if len(spare) >= FEWEST_ROWS_TO_HOLD_OUT:
        held_out[np.random.default_rng(seed).permutation(spare)[: min(most, int(HELD_OUT_SHARE * len(spare)))]] = True
    return held_out
