"""Decide each text's labels from its scores."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tars_model.catalog import Catalog
from tars_model.catalog.tree import Tree
from tars_model.decisions.branches import choose_every_path, choose_one_path
from tars_model.decisions.rule import DecisionRule
from tars_model.decisions.scores import STATUS_NAMES, Scores

# What stands for a score that a text lacks. It is below every score and every threshold.
MISSING = -1
# This is added to a scale's scores, so that grades which all score 0 count alike.
TINY_SCORE = 1e-30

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
    values = [(value_column(task), pa.float32()) for task in catalog.scales]
    return pa.schema([*RESULT_SCHEMA, *tasks, *values, *path])


def value_column(task: str | None) -> str:
    """Return the name of the column with a scale's expected grade."""
    return "value" if task is None else f"value_{task}"


class Cells(NamedTuple):
    """Some cells of a score matrix, sorted by row and then best first."""

    rows: np.ndarray
    positions: np.ndarray
    values: np.ndarray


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
        self.task_types = catalog.task_types(rule.multi_label)
        # Whether each label is chosen by its threshold alone, and whether all are.
        self.is_multi = np.array([self.task_types[label.task] == "multi" for label in catalog])
        self.multi_label = bool(self.is_multi.all())
        self.catch_alls = [catalog.positions[id_] for id_ in rule.catch_alls if id_ in catalog.positions]
        # In float32 like the scores, so that a score shown as 0.7 passes a threshold of 0.7.
        thresholds = [rule.threshold_of(label, self.task_types[label.task]) for label in catalog]
        self.thresholds = np.array(thresholds, np.float32)

    def decide(self, scores: Scores) -> pa.Table:
        """Return a row of `schema` for each text."""
        values = [expected_grades(np.asarray(scores)[:, grades]) for grades in self.catalog.scales.values()]
        return self.results(scores.status, *self._kept_and_chosen(scores), values)

    def results(self, status: np.ndarray, best: Cells, chosen: Cells, values: Sequence[np.ndarray] = ()) -> pa.Table:
        """Build the table of results from the scores to keep, the chosen labels, and each scale's expected grades."""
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
        columns += [pa.array(grades, pa.float32(), from_pandas=True) for grades in values]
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

    def choose(self, scores: Scores) -> Cells:
        """Return the chosen labels alone."""
        return self._kept_and_chosen(scores)[1]

    def _kept_and_chosen(self, scores: Scores) -> tuple[Cells, Cells]:
        scored = np.flatnonzero(scores.scored)
        values = scores.values if len(scored) == len(scores) else scores.values[scored]
        if scores.has_gaps:
            values = np.nan_to_num(values, nan=MISSING)
        positions = np.arange(len(self.ids))[None] if scores.positions is None else scores.positions[scored]
        top_values, ranks = best_first(values, self.id_ranks[positions], min(self.kept, values.shape[1]))
        top = self.id_order[ranks]
        best = Cells(np.repeat(scored, top.shape[1]), top.ravel(), top_values.ravel())
        if scores.has_gaps:
            best = Cells(*(column[best.values != MISSING] for column in best))
        if self.catalog.tree:
            chosen, shown = self._choose_in_tree(self.catalog.tree, np.asarray(scores))
            return self._also_keeping(best, shown), chosen
        has_one_winner = list(self.task_types.values()) == ["single"] and not self.catch_alls
        if has_one_winner or not len(scored):  # the winner is among the best already
            rows = np.flatnonzero(top_values[:, 0] >= self.thresholds[top[:, 0]])
            return best, Cells(scored[rows], top[rows, 0], top_values[rows, 0])
        positions = np.broadcast_to(positions, values.shape)
        rows, columns = np.nonzero(self._is_chosen(values, positions))
        order = np.lexsort((self.id_ranks[positions[rows, columns]], -values[rows, columns], rows))
        rows, columns = rows[order], columns[order]
        chosen = Cells(scored[rows], positions[rows, columns], values[rows, columns])
        return self._also_keeping(best, chosen), chosen

    def _is_chosen(self, values: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Mark the cells that each task chooses by its type, and its catch-all where it chooses no other."""
        is_chosen = values >= self.thresholds[positions]
        for columns in self.task_columns(positions):
            own_values = values[:, columns]
            own_positions = positions[:, columns]
            task_type = self.task_types[self.catalog.labels[own_positions[0, 0]].task]
            if task_type == "single":
                _, ranks = best_first(own_values, self.id_ranks[own_positions], 1)
                is_chosen[:, columns] &= own_positions == self.id_order[ranks]
            elif task_type == "scale":
                is_chosen[:, columns] &= own_positions == _median_grades(own_values, own_positions)
            if self.catch_alls:
                is_catch_all = np.isin(own_positions, self.catch_alls) & (own_values != MISSING)
                has_other = (is_chosen[:, columns] & ~is_catch_all).any(1, keepdims=True)
                is_chosen[:, columns] = np.where(is_catch_all, ~has_other, is_chosen[:, columns])
        return is_chosen

    def _choose_in_tree(self, tree: Tree, values: np.ndarray) -> tuple[Cells, Cells]:
        """Return the chosen labels, with those that others imply last, and the labels whose scores explain them."""
        if self.multi_label:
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


def expected_grades(scores_NG: np.ndarray) -> np.ndarray:
    """Return each text's mean grade, counted from 1, with its scores as weights. It is NaN for a text with none."""
    weights_NG = np.nan_to_num(scores_NG + TINY_SCORE)
    with np.errstate(invalid="ignore"):
        return weights_NG @ np.arange(1, 1 + scores_NG.shape[1]) / weights_NG.sum(1)


def _median_grades(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return a column with the position of each text's median grade, which has the least expected error."""
    order = np.argsort(positions, axis=1)
    weights = np.where(values == MISSING, 0, values.astype(float) + TINY_SCORE)
    sums = np.take_along_axis(weights, order, 1).cumsum(1)
    medians = (2 * sums >= sums[:, -1:]).argmax(1)
    return np.take_along_axis(np.sort(positions, axis=1), medians[:, None], 1)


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
