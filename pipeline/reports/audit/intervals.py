"""Give 95% intervals for proportions in a sample with unequal weights. Each array has a figure for each column."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

TAIL = 0.025
# What each bound adds to the count on its side. Jeffreys's interval has 0.5, and often misses a rare label.
# Clopper and Pearson's has 1, and is wider than it needs to be.
PSEUDO_COUNT = 0.85
# The design effect is shrunk toward 1 by the variance of so many rows. Strata that look pure may not be.
UNSEEN_ROWS = 3.25


class Intervals(NamedTuple):
    """Estimates with their bounds. The value is NaN where no checked row says anything about it."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def proportions(values: np.ndarray, among: np.ndarray, weights: np.ndarray, unknown: float = 0) -> Intervals:
    """Estimate each column's mean of `values`, from 0 to 1, among the documents that `among` marks.

    The rows are in the order of their strata, and each stands for `weights` documents. Another `unknown` documents may
    have any value. The bounds are Korn and Graubard's: those of a binomial count, at the effective sample size.
    """
    totals = weights @ among
    is_seen = totals > 0
    divisors = np.where(is_seen, totals, 1)
    means = (weights @ (values * among) / divisors).clip(0, 1)
    # A row that stands only for itself adds no variance.
    squares = weights * (weights - 1).clip(0)
    is_sampled = squares @ among > 1e-6
    sizes = divisors**2 / np.where(is_sampled, squares @ among, 1)
    # Successive differences leave out the variance between strata, even where a stratum has only one row.
    residuals = np.sqrt(squares)[:, None] * among * (values - means) / divisors
    variances = ((residuals - np.roll(residuals, 1, axis=0)) ** 2).sum(0) / 2
    sizes /= (variances * sizes**2 + UNSEEN_ROWS) / (means * (1 - means) * sizes + UNSEEN_ROWS)
    low, high = np.where(is_sampled, binomial_bounds(means, sizes), means)
    known = totals / (divisors + unknown)
    return Intervals(np.where(is_seen, means, np.nan), low * known, 1 - (1 - high) * known)


def mixture(shares: np.ndarray, first: Intervals, second: Intervals) -> Intervals:
    """Return `shares` of one estimate plus the rest of another, independent one (Zou and Donner's MOVER)."""
    value = shares * first.value + (1 - shares) * second.value
    below = np.hypot(shares * (first.value - first.low), (1 - shares) * (second.value - second.low))
    above = np.hypot(shares * (first.high - first.value), (1 - shares) * (second.high - second.value))
    return Intervals(value, value - below, value + above)


def binomial_bounds(means: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper bounds of proportions that were seen in simple random samples of these sizes."""
    hits = means * sizes
    misses = sizes - hits
    low = betaincinv(hits + 1 - PSEUDO_COUNT, misses + PSEUDO_COUNT, TAIL)
    high = betaincinv(hits + PSEUDO_COUNT, misses + 1 - PSEUDO_COUNT, 1 - TAIL)
    return np.minimum(low, means), np.maximum(high, means)
