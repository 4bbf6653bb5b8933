"""Reuse stored results for another catalog or rule, so that only the scores which they leave open are computed.

A label that is missing from a text's stored top scores has a ceiling: the lowest of them. Its score is needed only if
that ceiling could get it kept or chosen now.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tars_model.catalog import Catalog
from tars_model.decisions.decider import Cells, Decider

# A function from rows and catalog positions to their scores.
Compute = Callable[[np.ndarray, np.ndarray], np.ndarray]

# What a score belongs to: the words that the model read, and the task where two tasks share those words.
Key = str | tuple[str, str | None]


def label_keys(catalog: Catalog, template: str) -> list[Key]:
    """Return what each label's score belongs to. A student may give one wording another score in each task."""
    wordings = catalog.wordings(template)
    tasks = Counter(wording for wording, _ in set(zip(wordings, (label.task for label in catalog), strict=True)))
    return [(words, label.task) if tasks[words] > 1 else words for words, label in zip(wordings, catalog, strict=True)]


class LabelMapping(NamedTuple):
    """A mapping from an earlier catalog to this one. Two labels are the same if the model read the same words."""

    decider: Decider
    # The earlier run scored every label that this one may ask for, among those that it knew.
    is_complete: bool
    # The earlier positions that are still of use, ascending; and for each label now, its place among them or -1.
    used: np.ndarray
    indices: np.ndarray

    @classmethod
    def between(cls, decider: Decider, earlier: list[Key], now: list[Key], is_complete: bool) -> LabelMapping:
        """Match the labels of an earlier catalog with the present ones."""
        positions = {wording: position for position, wording in enumerate(earlier)}
        sources = np.array([positions.get(wording, -1) for wording in now])
        used = np.unique(sources[sources >= 0])
        return cls(decider, is_complete, used, np.where(sources >= 0, np.searchsorted(used, sources), -1))


@dataclass(frozen=True)
class StoredScores:
    """Earlier results for some texts. Rows are numbered as the texts are, and positions as the earlier catalog is."""

    mapping: LabelMapping
    scores: Cells
    # The labels that were chosen then. Their values are not used.
    chosen: Cells

    def put(self, first: int, values: np.ndarray, ceilings: np.ndarray) -> None:
        """Fill in the stored scores and the ceilings of the texts from `first` on."""
        decider, is_complete, used, indices = self.mapping
        scores, chosen = (_between(cells, first, first + len(values)) for cells in (self.scores, self.chosen))
        rows, starts, counts = np.unique(scores.rows, return_index=True, return_counts=True)
        if not len(rows) or not len(used):
            return

        def spread(cells: Cells, absent: float) -> np.ndarray:
            """Return the cells as a matrix, whose last column stands for all new labels."""
            matrix = np.full((len(rows), len(used) + 1), absent, np.float32)
            is_used = np.isin(cells.positions, used)
            at = np.searchsorted(rows, cells.rows[is_used]), np.searchsorted(used, cells.positions[is_used])
            matrix[at] = cells.values[is_used]
            return matrix

        values[rows - first] = spread(scores, np.nan)[:, indices]
        if is_complete:
            limits = np.full((len(rows), len(used) + 1), np.inf, np.float32)
            limits[:, :-1] = scores.values[starts + np.minimum(counts, decider.kept) - 1, None]
            if decider.is_multi.any():
                is_bounded = decider.is_multi[used] & ~np.isin(used, decider.catch_alls)
                below = np.where(is_bounded, np.nextafter(decider.thresholds[used], np.float32(0)), np.inf)
                below = np.append(below, np.inf)
                limits = np.where(np.isnan(spread(chosen, np.nan)), np.minimum(limits, below), limits)
            ceilings[rows - first] = limits[:, indices]


def _between(cells: Cells, start: int, stop: int) -> Cells:
    span = slice(*np.searchsorted(cells.rows, [start, stop]))
    return Cells(*(column[span] for column in cells))


@dataclass(frozen=True)
class ReusableScores:
    """The stored results that may spare scoring some texts, which start at the text numbered `first`."""

    decider: Decider
    stored: list[StoredScores]
    first: int = 0

    def skip(self, texts: int) -> ReusableScores:
        """Return the same results, starting that many texts later."""
        return replace(self, first=self.first + texts)

    def look_up(self, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the next usable texts' stored scores, NaN where there is none, and the ceilings of those missing."""
        shape = len(usable), len(self.decider.catalog)
        values = np.full(shape, np.nan, np.float32)
        ceilings = np.full(shape, np.inf, np.float32)
        for stored in self.stored:
            stored.put(self.first, values, ceilings)
        return values[usable], ceilings[usable]

    def fill(self, usable: np.ndarray, picked: np.ndarray | None, compute: Compute) -> tuple[np.ndarray, np.ndarray]:
        """Return the next usable texts' scores, computing only those that matter, and how many each text was spared."""
        values, ceilings = self.look_up(usable)
        shape = values.shape
        if picked is not None:
            values, ceilings = (np.take_along_axis(matrix, picked, 1) for matrix in (values, ceilings))
        positions = np.broadcast_to(np.arange(shape[1]), values.shape) if picked is None else picked
        is_open = np.isnan(values)
        computed = np.zeros(len(values), int)

        def settle(wanted: np.ndarray) -> None:
            if (cells := is_open & wanted).any():
                values[cells] = compute(np.nonzero(cells)[0], positions[cells])
                is_open[cells] = False
                computed[:] += cells.sum(axis=1)

        settle(np.isinf(ceilings))
        settle(self._could_matter(np.where(is_open, -1, values), ceilings, positions))
        values[is_open] = 0
        return values, values.shape[1] - computed

    def _could_matter(self, known: np.ndarray, ceilings: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return which missing scores could be kept or chosen.

        A label that only ties with a stored one lost that tie before, and would again.
        """
        if self.decider.catalog.tree:  # a leaf with a low score can win by its ancestors
            return np.ones(known.shape, bool)
        kept = min(self.decider.kept, known.shape[1])
        matters = ceilings > np.partition(known, -kept, axis=1)[:, [-kept]]
        is_multi = self.decider.is_multi[positions]
        matters |= is_multi & (ceilings >= self.decider.thresholds[positions])
        for columns in self.decider.task_columns(positions):
            could_win = ceilings[:, columns] > known[:, columns].max(axis=1, keepdims=True)
            matters[:, columns] |= could_win & ~is_multi[:, columns]
        # A catch-all may be chosen with any score, and every grade moves a scale's value.
        grades = [position for members in self.decider.catalog.scales.values() for position in members]
        return matters | np.isin(positions, [*self.decider.catch_alls, *grades])
