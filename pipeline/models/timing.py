"""A scorer's speed on this machine, from a few seconds of work."""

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
    documents_per_second: float
    device: str
    documents: int
    # Those of the last few documents.
    scores: Scores


def time_scorer(scorer: Scorer, texts: pa.Array) -> Timing:
    timed = scorer.catalog
    # Where each label takes a pass, some of a large catalog stand for all of it.
    if scorer.passes_per_text == len(timed) > SAMPLE_LABELS:
        scorer.load_on_driver()  # for any error in the others
        indices = np.random.default_rng(0).choice(len(timed), SAMPLE_LABELS, replace=False)
        timed = Catalog(timed.flattened.labels[index] for index in indices)
    tagger = replace(scorer, catalog=timed).load_on_driver()
    list(tagger.tag(texts[:1]))
    count = min(4, len(texts))
    while True:
        began = time.perf_counter()
        [last] = deque(tagger.tag(texts[:count]), maxlen=1)
        seconds = time.perf_counter() - began
        if seconds > SAMPLE_SECONDS / 2 or count == len(texts):
            rate = count / seconds * len(timed) / len(scorer.catalog)
            return Timing(rate, tagger.classifier.runtime.device, count, last.scores)
        count = min(len(texts), 8 * count, int(count * SAMPLE_SECONDS / seconds))
