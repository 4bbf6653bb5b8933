"""Decide each text's labels from its scores."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tars_model.catalog import Catalog
from tars_model.catalog.tree import Tree
from tars_model.decisions.branches import choose_every_path, choose_one_path
from tars_model.decisions.scores import STATUS_NAMES, Scores
from tars_model.errors import InputError

MULTI_LABEL_THRESHOLD = 0.5
LARGE_CATALOG = 200
LARGE_CATALOG_TOP_K = 20

SCORE_TYPE = pa.struct([("label", pa.string()), ("score", pa.float32())])
RESULT_SCHEMA = pa.schema(
    [
        ("label", pa.string()),
        ("score", pa.float32()),
        ("labels", pa.list_(pa.string())),
        ("scores", pa.list_(SCORE_TYPE)),
        ("status", pa.string()),
    ]
)
PAIR_SCHEMA = pa.schema([*SCORE_TYPE, ("selected", pa.bool_()), ("status", pa.string())])


def result_schema(catalog: Catalog) -> pa.Schema:
    """Return the columns of the layout `documents`, with those that the catalog's tasks or tree add."""
    tasks = [(f"label_{task}", pa.string()) for task in catalog.tasks if task is not None]
    path = [("path", pa.list_(pa.string()))] if catalog.tree else []
    return pa.schema([*RESULT_SCHEMA, *tasks, *path])


class Cells(NamedTuple):
    """Some cells of a score matrix, sorted by row and then best first."""

    rows: np.ndarray
    positions: np.ndarray
    values: np.ndarray


@dataclass(frozen=True, kw_only=True)
class DecisionRule:
    """The rule that turns scores into labels.

    `threshold` applies to labels that have none of their own. `top_k` limits the scores that are kept beside those of
    the chosen labels.
    """

    multi_label: bool = False
    threshold: float | None = None
    top_k: int | None = None

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise InputError(f"The threshold is {self.threshold}. Give a number from 0 to 1.")
        if self.top_k is not None and self.top_k < 1:
            raise InputError(f"top_k is {self.top_k}. Keep at least one score.")

    @property
    def default_threshold(self) -> float:
        """Return the threshold of a label that has none of its own."""
        if self.threshold is None:
            return MULTI_LABEL_THRESHOLD if self.multi_label else 0.0
        return self.threshold

    def scores_kept(self, labels: int) -> int:
        """Return how many of a text's best scores the output has, for a catalog of that size."""
        return min(labels, self.top_k or (LARGE_CATALOG_TOP_K if labels > LARGE_CATALOG else labels))


class Decider:
    """A decision rule applied to one catalog, which turns scores into tables of results."""

    def __init__(self, catalog: Catalog, rule: DecisionRule) -> None:
        self.catalog = catalog
        self.rule = rule
        self.schema = result_schema(catalog)
        self.kept = rule.scores_kept(len(catalog))
        self.ids = pa.array(catalog.ids, pa.string())
        self.id_order = pc.sort_indices(self.ids).to_numpy().astype(np.int64)
        self.id_ranks = np.argsort(self.id_order)
        self.task_numbers = catalog.task_numbers
        # In float32 like the scores, so that a score shown as 0.7 passes a threshold of 0.7.
        self.thresholds = np.array(
            [rule.default_threshold if label.threshold is None else label.threshold for label in catalog], np.float32
        )

    def decide(self, scores: Scores) -> pa.Table:
        """Return a row of `schema` for each text."""
        return self.results(scores.status, *self._kept_and_chosen(scores))

    def results(self, status: np.ndarray, best: Cells, chosen: Cells) -> pa.Table:
        """Build the table of results from the scores to keep and the chosen labels."""
        starts = _offsets(chosen.rows, len(status))
        first = _firsts(starts)
        labels = self.ids.take(chosen.positions)
        ranked = pa.StructArray.from_arrays([self.ids.take(best.positions), best.values], fields=list(SCORE_TYPE))
        columns = [
            labels.take(first),
            pa.array(chosen.values).take(first),
            pa.ListArray.from_arrays(starts, labels),
            pa.ListArray.from_arrays(_offsets(best.rows, len(status)), ranked),
            pa.array(STATUS_NAMES).take(status),
        ]
        for number, task in enumerate(self.catalog.tasks):
            if task is not None:
                own = self.task_numbers[chosen.positions] == number
                columns.append(labels.filter(own).take(_firsts(_offsets(chosen.rows[own], len(status)))))
        if self.catalog.tree:
            columns.append(self._paths.take(pa.array(chosen.positions).take(first).fill_null(len(self.ids))))
        return pa.Table.from_arrays(columns, schema=self.schema)

    @cached_property
    def _paths(self) -> pa.Array:
        """Return each node's ids from the root down, and last the empty path of a text with no label."""
        assert self.catalog.tree
        paths = [[self.catalog.ids[step] for step in path] for path in self.catalog.tree.paths]
        return pa.array([*paths, []], pa.list_(pa.string()))

    def task_columns(self, positions: np.ndarray) -> list[np.ndarray]:
        """Return the columns of each task, in a matrix of scores for these catalog positions."""
        numbers = self.task_numbers[positions[0]]
        return [np.flatnonzero(numbers == number) for number in np.unique(numbers)]

    def decide_pairs(self, scores: Scores) -> tuple[np.ndarray, pa.Table]:
        """Return each result row's text number, and a row of PAIR_SCHEMA for each kept or chosen label.

        A text with no scores keeps one row.
        """
        kept, chosen = self._kept_and_chosen(scores)
        unscored = np.setdiff1d(np.arange(len(scores)), kept.rows)
        rows = np.concatenate([kept.rows, unscored])
        positions = pa.array(kept.positions)
        values = pa.array(kept.values)
        columns = [
            self.ids.take(pa.concat_arrays([positions, pa.nulls(len(unscored), positions.type)])),
            pa.concat_arrays([values, pa.nulls(len(unscored), values.type)]),
            np.concatenate([np.isin(self._keys(kept), self._keys(chosen)), np.zeros(len(unscored), bool)]),
            pa.array(STATUS_NAMES).take(scores.status[rows]),
        ]
        order = np.argsort(rows, kind="stable")
        return rows[order], pa.Table.from_arrays(columns, schema=PAIR_SCHEMA).take(order)

    def _kept_and_chosen(self, scores: Scores) -> tuple[Cells, Cells]:
        best, chosen = self._rank(scores)
        if self.catalog.tree:
            chosen, shown = self._choose_in_tree(self.catalog.tree, np.asarray(scores))
            return self._also_keeping(best, shown), chosen
        if not self.rule.multi_label and len(self.catalog.tasks) == 1:  # the one winner is among the best already
            return best, chosen
        return self._also_keeping(best, chosen), chosen

    def _choose_in_tree(self, tree: Tree, values: np.ndarray) -> tuple[Cells, Cells]:
        """Return the chosen labels, with those that others imply last, and the labels whose scores explain them."""
        if self.rule.multi_label:
            choice = choose_every_path(tree, values, self.thresholds)
        else:
            choice = choose_one_path(tree, values, self.thresholds, self.id_ranks)
        return implied_last(self._cells(choice.is_chosen, values), tree), self._cells(choice.is_shown, values)

    def _cells(self, is_wanted: np.ndarray, values: np.ndarray) -> Cells:
        rows, positions = np.nonzero(is_wanted)
        order = np.lexsort((self.id_ranks[positions], -values[is_wanted], rows))
        return Cells(rows[order], positions[order], values[is_wanted][order])

    def _also_keeping(self, best: Cells, chosen: Cells) -> Cells:
        """Add the scores of chosen labels that are not among the best, after those that are."""
        if self.kept == len(self.catalog):
            return best
        beyond = ~np.isin(self._keys(chosen), self._keys(best))
        joined = Cells(*(np.concatenate([kept, more[beyond]]) for kept, more in zip(best, chosen, strict=True)))
        order = np.argsort(joined.rows, kind="stable")
        return Cells(*(column[order] for column in joined))

    def _keys(self, cells: Cells) -> np.ndarray:
        return cells.rows * len(self.ids) + cells.positions

    def _rank(self, scores: Scores) -> tuple[Cells, Cells]:
        """Return the scores to keep, and the labels that pass their thresholds."""
        scored = np.flatnonzero(scores.scored)
        values = scores.values if len(scored) == len(scores) else scores.values[scored]
        if scores.has_gaps:
            values = np.nan_to_num(values, nan=-1)  # below every score and every threshold
        positions = np.arange(len(self.ids))[None] if scores.positions is None else scores.positions[scored]
        top_values, ranks = best_first(values, self.id_ranks[positions], min(self.kept, values.shape[1]))
        top = self.id_order[ranks]
        best = Cells(np.repeat(scored, top.shape[1]), top.ravel(), top_values.ravel())
        if scores.has_gaps:
            best = Cells(*(column[best.values >= 0] for column in best))
        if not self.rule.multi_label and (len(self.catalog.tasks) == 1 or not len(scored)):
            rows = np.flatnonzero(top_values[:, 0] >= self.thresholds[top[:, 0]])
            return best, Cells(scored[rows], top[rows, 0], top_values[rows, 0])
        if not self.rule.multi_label:
            winners = [
                best_first(values[:, columns], self.id_ranks[positions[:, columns]], 1)
                for columns in self.task_columns(positions)
            ]
            values, ranks = (np.hstack(each) for each in zip(*winners, strict=True))
            positions = self.id_order[ranks]
        rows, columns = np.nonzero(values >= self.thresholds[positions])
        chosen = np.broadcast_to(positions, values.shape)[rows, columns]
        chosen_values = values[rows, columns]
        order = np.lexsort((self.id_ranks[chosen], -chosen_values, rows))
        return best, Cells(scored[rows], chosen[order], chosen_values[order])


def implied_last(chosen: Cells, tree: Tree | None) -> Cells:
    """Sort each row's labels so that those with a chosen child follow the others."""
    if not tree:
        return chosen
    # One more than the nodes, so that a root's parent, -1, is no node of the row before.
    starts = chosen.rows * (len(tree.paths) + 1)
    is_implied = np.isin(starts + chosen.positions, starts + tree.parents[chosen.positions])
    order = np.lexsort((is_implied, chosen.rows))
    return Cells(*(column[order] for column in chosen))


def best_first(values: np.ndarray, ranks: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's `count` highest values with their ranks.

    The values are float32, and a tie goes to the smaller rank.
    """
    # Such floats order like their bits, so one integer holds a value and its tie-break, and no argsort is needed.
    keys = values.view(np.int32).astype(np.int64)
    keys <<= 32
    keys |= 0xFFFFFFFF - ranks
    if count < keys.shape[1]:
        keys.partition(-count, axis=1)
    best = np.sort(keys[:, -count:], axis=1)[:, ::-1]
    return (best >> 32).astype(np.int32).view(np.float32), 0xFFFFFFFF - (best & 0xFFFFFFFF)


def _firsts(offsets: np.ndarray) -> pa.Array:
    return pa.array(offsets[:-1], mask=np.diff(offsets) == 0)


def _offsets(rows: np.ndarray, count: int) -> np.ndarray:
    return np.concatenate([[0], np.bincount(rows, minlength=count).cumsum()]).astype(np.int32)
