"""A scorer's speed on this machine, from a few seconds of work."""

import time
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pipeline.scoring.scorer import Scorer
from tars_model import Catalog, Scores
from tars_model.decisions import Decider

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
    classifier, timed = scorer.load_on_driver(), scorer.catalog
    encoded = classifier.encode_catalog(timed, scorer.template)
    # A pair model's time is proportional to its labels, so some of a large catalog stand for all of it.
    if scorer.model.checkpoint.card.kind == "pair" and not scorer.shortlist and len(timed) > SAMPLE_LABELS:
        places = np.random.default_rng(0).choice(len(timed), SAMPLE_LABELS, replace=False)
        timed = Catalog(timed.labels[place] for place in places)
        encoded = classifier.encode_catalog(timed, scorer.template)
    decider, count = Decider(timed, scorer.rule), min(4, len(texts))
    classifier.score(texts[:1], encoded)
    while True:
        began = time.perf_counter()
        for scores in classifier.stream(texts[:count], encoded):
            decider.decide(scores)
        seconds = time.perf_counter() - began
        if seconds > SAMPLE_SECONDS / 2 or count == len(texts):
            return Timing(count / seconds * len(timed) / len(scorer.catalog), classifier.runtime.device, count, scores)
        count = min(len(texts), 8 * count, int(count * SAMPLE_SECONDS / seconds))
