"""Say how much of a metric is chance: its 95% interval, and whether two models differ on the same documents."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tars_model.decisions.metrics import ERROR, MetricCounts

BUCKETS = 1000
SAMPLES = 2000
SIGNIFICANCE = 0.05
# The normal quantile of a two-sided 95% interval.
Z = 1.959964
# Samples are counted a few at a time, in matrices of at most so many cells.
MOST_CELLS = 1 << 18
# Figures are ratios of counts, so anything closer than this is a tie.
ROUNDING = 1e-9


@dataclass(frozen=True)
class Interval:
    """A figure with the ends of its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


def wilson(share: float, count: float) -> Interval:
    """Return Wilson's interval for a share of so many trials."""
    if not count:
        return Interval(share, 0.0, 1.0)
    middle = (share * count + Z**2 / 2) / (count + Z**2)
    half = Z * (count * share * (1 - share) + Z**2 / 4) ** 0.5 / (count + Z**2)
    return Interval(share, min(share, max(0.0, middle - half)), max(share, min(1.0, middle + half)))


def intervals(counts: MetricCounts) -> dict[str, Interval]:
    """Return an interval for each overall figure: Wilson's for a plain share, and otherwise the bootstrap's."""
    sums = counts.sums()
    documents = counts.documents
    values = {name: figure.item() for name, figure in counts.figures(sums).items()}
    generator = np.random.default_rng(0)
    # Poisson weights stand for drawing the documents with replacement.
    samples = [counts.figures(counts.sums(generator.poisson(size=shape))) for shape in _batches_of_samples(counts)]
    # No sample can hold a kind of outcome that no document had, though so large a share of others might have it.
    unseen = wilson(0, documents).high
    found = {}
    for name, value in values.items():
        if name in ("accuracy", "coverage", "precision"):
            found[name] = wilson(value, sums["given"].sum().item() if name == "precision" else documents)
            continue
        figures = np.concatenate([sample[name] for sample in samples if name in sample])
        low, high = np.quantile(figures, [SIGNIFICANCE / 2, 1 - SIGNIFICANCE / 2]).tolist()
        least_high = value + unseen * (1 if name == ERROR else 1 - value)
        found[name] = Interval(value, min(low, value * (1 - unseen)), max(high, least_high))
    return found


def p_value(first: MetricCounts, second: MetricCounts, metric: str) -> float:
    """Return the chance of so large a difference if the models were equally good. Both counted the same documents.

    This is a paired permutation test: each sample swaps the two models' answers on a random half of the documents.
    """

    def differences(swapped: np.ndarray) -> np.ndarray:
        figures = []
        for weights in (swapped, 1 - swapped):
            ours = first.sums(weights)
            theirs = second.sums(1 - weights)
            figures.append(first.figures({name: ours[name] + theirs[name] for name in ours})[metric])
        return np.abs(figures[0] - figures[1])

    generator = np.random.default_rng(0)
    observed = differences(np.zeros((1, first.buckets))).item()
    sampled = np.concatenate([differences(generator.integers(2, size=shape)) for shape in _batches_of_samples(first)])
    return (1 + int((sampled >= observed - ROUNDING).sum())) / (1 + len(sampled))


def _batches_of_samples(counts: MetricCounts) -> Iterator[tuple[int, int]]:
    """Yield the shapes of matrices of weights, which have SAMPLES rows in all."""
    size = max(1, MOST_CELLS // max(len(counts.catalog), counts.buckets))
    return ((min(size, SAMPLES - start), counts.buckets) for start in range(0, SAMPLES, size))
