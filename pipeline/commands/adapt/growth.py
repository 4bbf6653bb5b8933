"""Whether a corpus has outgrown the model that was learnt from it. The model keeps a profile of it, and no text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

PROFILED_TEXTS = 1000
# The squared distance between two samples' centroids, as a share of the texts' variance. Two samples of one corpus
# are about 2 / PROFILED_TEXTS apart.
UNLIKE = 0.01


class CorpusProfile(NamedTuple):
    """A profile says how large the corpus was, whether it filled the sample, and where its texts' vectors lay."""

    documents: int
    filled_sample: bool
    centroid: list[float]


def centroid_of(vectors: np.ndarray) -> list[float]:
    """Return the mean of some random texts' vectors."""
    return np.nan_to_num(vectors).mean(0).astype(float).round(5).tolist()


def doublings(documents: int, profile: CorpusProfile) -> int:
    """Return how often the corpus has doubled since it was profiled."""
    return max(0, (documents // profile.documents).bit_length() - 1)


def is_unlike(centroid: Sequence[float], profile: CorpusProfile) -> bool:
    """Return whether texts with this centroid differ from the profiled ones by far more than chance."""
    before = np.array(profile.centroid)
    variance = 1 - before @ before  # of unit vectors
    return bool(np.sum((centroid - before) ** 2) > UNLIKE * variance)
