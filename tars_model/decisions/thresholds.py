"""Fit a threshold for each label. The work is done in log-odds, where scores near 0 and 1 are still far apart."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix, hstack
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from tars_model.decisions.candidates import Candidates

FOLDS = 5
# With this many examples, a label's threshold is halfway between the shared one and its own best.
EXAMPLES_FOR_HALF = 10
# The spread, in log-odds of being right, that labels are expected to have at one score.
LABEL_SPREAD = 1.0
# Below this, a higher score hardly makes a label likelier to be right, and offsets in units of score would be huge.
LEAST_SLOPE = 0.05
# A precision that rests on fewer labels than this is luck.
FEWEST_PASSED = 10


class Fit(NamedTuple):
    """The fitted threshold of each label, and the one that labels without examples share."""

    thresholds: np.ndarray
    shared: float
    # Whether some cut reached the target on the rows that it was fitted to.
    reached: bool


class _Curve(NamedTuple):
    """A precision-recall curve in counts.

    For each distinct value, highest first, it has a cut just below it, how many values pass that cut, and how many of
    those are right.
    """

    cuts: np.ndarray
    passed: np.ndarray
    right: np.ndarray


def _curve(values: np.ndarray, right: np.ndarray) -> _Curve:
    order = np.argsort(-values, kind="stable")
    lasts = np.flatnonzero(np.diff(values[order], append=-np.inf))
    distinct = values[order][lasts]
    # Halfway to the next value, so that a score which moves by rounding stays on its side.
    cuts = (distinct + np.append(distinct[1:], distinct[-1] - 2)) / 2
    return _Curve(cuts, lasts + 1, np.cumsum(right[order])[lasts])


def fit_thresholds(candidates: Candidates, target_precision: float | None) -> Fit:
    """Fit thresholds that reach the target precision, or without a target the best F1."""
    if not len(candidates.rows):
        return Fit(np.full(candidates.label_count, 0.5), 0.5, target_precision is None)
    if target_precision is None:
        cuts, shared = _for_f1(candidates)
        reached = True
    else:
        cuts, shared, reached = _for_precision(candidates, target_precision)
    return Fit(np.array([_probability(cut) for cut in cuts]), _probability(shared), reached)


def cross_validate(candidates: Candidates, target_precision: float | None) -> np.ndarray:
    """Return whether each candidate passes thresholds that were fitted without its row."""
    passed = np.zeros(len(candidates.rows), bool)
    for held_out, others in _folds(candidates):
        thresholds = fit_thresholds(others, target_precision).thresholds.astype(np.float32)
        passed[held_out] = candidates.scores[held_out] >= thresholds[candidates.labels[held_out]]
    return passed


def _folds(candidates: Candidates) -> Iterator[tuple[np.ndarray, Candidates]]:
    rows = np.union1d(candidates.rows, candidates.true_rows)
    folds = np.zeros(rows.max(initial=0) + 1, int)
    folds[rows] = np.random.default_rng(0).permutation(len(rows)) % FOLDS
    for fold in range(FOLDS):
        yield folds[candidates.rows] == fold, candidates.within(folds != fold)


def _for_f1(candidates: Candidates) -> tuple[np.ndarray, float]:
    """Return each label's best cut, shrunk toward the best shared cut where it has few examples, and that cut."""

    def best(own: np.ndarray, support: int) -> float:
        curve = _curve(logits[own], candidates.right[own])
        if not curve.right[-1]:
            return float(logits[own].max() + 1)
        return float(curve.cuts[np.argmax(curve.right / (curve.passed + support))])

    logits = candidates.logits
    support = candidates.support
    shared = best(np.arange(len(logits)), support.sum())
    # A label's mistakes are examples too: one that soaks up unrelated text may have no others.
    mistaken = candidates.labels[~candidates.right & (logits >= shared)]
    examples = support + np.bincount(mistaken, minlength=len(support))
    cuts = np.full(len(support), shared)
    for label in np.union1d(candidates.labels[candidates.right], mistaken):
        weight = examples[label] / (examples[label] + EXAMPLES_FOR_HALF)
        cuts[label] += weight * (best(candidates.labels == label, support[label]) - shared)
    return cuts, shared


def _for_precision(candidates: Candidates, target: float) -> tuple[np.ndarray, float, bool]:
    """Find the lowest cut that reaches the target, on scores that are shifted to mean the same for every label."""
    moved = candidates.logits
    # Offsets from other rows, or they would make the cut look better than it is.
    for held_out, others in _folds(candidates):
        moved[held_out] += _offsets(others)[candidates.labels[held_out]]
    curve = _curve(moved, candidates.right)
    precision = np.where(curve.passed >= min(FEWEST_PASSED, len(moved)), curve.right / curve.passed, -1)
    point = int(np.flatnonzero(precision >= min(target, precision.max()))[-1])
    shared = float(curve.cuts[point])
    return shared - _offsets(candidates), shared, bool(precision[point] >= target)


def _offsets(candidates: Candidates) -> np.ndarray:
    """Return how much more each label can be trusted than its scores say. A penalty holds rare labels near zero."""
    count = len(candidates.rows)
    nothing = np.zeros(candidates.label_count)
    if len(np.unique(candidates.right)) < 2:
        return nothing
    logits = candidates.logits
    unpenalised = 10 / LABEL_SPREAD
    labels = csr_matrix((np.ones(count), (np.arange(count), candidates.labels)), (count, candidates.label_count))
    features = hstack([csr_matrix(unpenalised * (logits - logits.mean())[:, None]), labels], "csr")
    weights = LogisticRegression(C=LABEL_SPREAD**2, solver="newton-cg").fit(features, candidates.right).coef_[0]
    slope = unpenalised * weights[0]
    return weights[1:] / slope if slope > LEAST_SLOPE else nothing


def _probability(cut: float) -> float:
    """Return a cut as a probability, rounded to four digits of its distance from 0 or 1."""
    distance = float(f"{expit(-abs(cut)):.4g}")
    return distance if cut < 0 else round(1 - distance, 12)
