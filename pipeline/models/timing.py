"""Measure a scorer's speed on this machine, with a few seconds of work."""

import time
from collections import deque
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from pipeline.models.scorer import Scorer
from tars_model import Catalog, Scores

SAMPLE_SECONDS = 4
SAMPLE_LABELS = 64


@dataclass(frozen=True)
class Timing:
    """The speed that a scorer reached on a sample of documents."""

    documents_per_second: float
    device: str
    documents: int
    # The scores of the last batch.
    scores: Scores


def time_scorer(scorer: Scorer, texts: pa.Array, most_seconds: float = SAMPLE_SECONDS) -> Timing:
    """Score more and more of the texts until that takes nearly `most_seconds`, and return the speed."""
    timed = scorer.catalog
    # Where each label takes a pass, a sample of a large catalog is timed and the result is scaled.
    if scorer.passes_per_text == len(timed) > SAMPLE_LABELS:
        scorer.load_on_driver()  # this reports any label that the model cannot take
        indices = np.random.default_rng(0).choice(len(timed), SAMPLE_LABELS, replace=False)
        timed = Catalog(timed.flattened.labels[index] for index in indices)
    tagger = replace(scorer, catalog=timed).load_on_driver()
    list(tagger.tag(texts[:1]))
    count = min(4, len(texts))
    while True:
        began = time.perf_counter()
        [last] = deque(tagger.tag(texts[:count]), maxlen=1)
        seconds = time.perf_counter() - began
        if seconds > most_seconds / 2 or count == len(texts):
            rate = count / seconds * len(timed) / len(scorer.catalog)
            return Timing(rate, tagger.classifier.runtime.device, count, last.scores)
        count = min(len(texts), 8 * count, int(count * most_seconds / seconds))
