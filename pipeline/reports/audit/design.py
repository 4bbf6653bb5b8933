"""Draw a stratified random sample of an output's scored documents.

A stratum holds the documents that have the same rarest tag, or no label, and about the same doubt. The sample is
systematic over the strata in that order, and simple within each, so every document has a known chance above zero.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from pipeline.reports.picks import PICK, closest_calls
from tars_model.decisions.decider import Decider
from tars_model.decisions.tags import Tags

# A document's margin is sorted into bands of equal width in log-odds.
BANDS = 32
LARGEST_LOGIT = 8
# A rare label's share of the rows is raised to this, or to less if all labels' floors would take over half of them.
FLOOR = 0.02
# The most doubtful document is this much likelier to be drawn than the median one, and the surest this much less so.
DOUBT_WEIGHT = 0.3

CANDIDATE = np.dtype([("pick", PICK), ("stratum", "i8"), ("lot", "f8")])


class Sample(NamedTuple):
    """The drawn documents in the order of their strata, each with the chance that it had of being drawn."""

    picks: np.ndarray
    chances: np.ndarray


def stratify(tags: Tags, decider: Decider, counts: np.ndarray, file: int = 0, start: int = 0) -> np.ndarray:
    """Return each scored document's closest call and stratum. `counts` has how often each label was chosen in all."""
    picks, _ = closest_calls(tags.as_rivals(decider), decider, file, start)
    picks = picks[np.lexsort((picks["key"], picks["row"]))]
    picks = picks[np.diff(picks["row"], prepend=-1) > 0]
    rows, positions, _ = tags.chosen
    order = np.lexsort((positions, counts[positions], rows))
    firsts = order[np.diff(rows[order], prepend=-1) > 0]
    rarest = np.full(len(tags), len(counts))
    rarest[rows[firsts]] = positions[firsts]
    bands = np.digitize(logit(picks["key"]), np.linspace(-LARGEST_LOGIT, LARGEST_LOGIT, BANDS - 1))
    candidates = np.zeros(len(picks), CANDIDATE)
    candidates["pick"] = picks
    candidates["stratum"] = rarest[picks["row"] - start] * BANDS + bands
    return candidates


def count_strata(parts: Iterable[np.ndarray], labels: int) -> np.ndarray:
    """Return the number of candidates in each stratum."""
    sizes = np.zeros((labels + 1) * BANDS, np.int64)
    for candidates in parts:
        np.add.at(sizes, candidates["stratum"], 1)
    return sizes


def draw(parts: Iterable[np.ndarray], sizes: np.ndarray, rows: int, seed: int) -> Sample:
    """Draw `rows` of the candidates, or all if there are fewer. With one seed, larger samples overlap smaller."""
    rows = min(rows, int(sizes.sum()))
    generator = np.random.default_rng(seed)
    expected = _allocate(sizes, rows)
    points = (generator.random() + np.arange(rows) / rows) % 1 * expected.sum()
    quotas = np.bincount(np.searchsorted(expected.cumsum(), points, "right"), minlength=len(sizes))
    kept = np.zeros(0, CANDIDATE)
    for candidates in parts:
        candidates["lot"] = generator.random(len(candidates))
        kept = np.concatenate([kept, candidates[quotas[candidates["stratum"]] > 0]])
        kept = kept[np.lexsort((kept["lot"], kept["stratum"]))]
        strata = kept["stratum"]
        kept = kept[np.arange(len(kept)) - np.searchsorted(strata, strata) < quotas[strata]]
    return Sample(kept["pick"], expected[kept["stratum"]] / sizes[kept["stratum"]])


def _allocate(sizes: np.ndarray, rows: int) -> np.ndarray:
    """Return the expected number of rows from each stratum."""
    sizes_LB = sizes.reshape(-1, BANDS)
    by_band = sizes_LB.sum(0)
    sureness = (by_band.cumsum() - by_band / 2) / by_band.sum()
    by_doubt = sizes_LB * (1 + DOUBT_WEIGHT * (1 - 2 * sureness))
    by_label = by_doubt.sum(1, keepdims=True)
    floor = min(FLOOR, 0.5 / np.count_nonzero(by_label)) * by_label.sum()
    shares = (by_doubt * np.maximum(1, floor / np.where(by_label > 0, by_label, 1))).ravel()
    # A stratum that is too small for its share is taken whole, and the others make up for it.
    is_whole = sizes == 0
    while not is_whole.all():
        expected = np.where(is_whole, sizes, shares * (rows - sizes[is_whole].sum()) / shares[~is_whole].sum())
        if (expected <= sizes).all():
            return expected
        is_whole |= expected > sizes
    return sizes.astype(float)
