"""Turns texts into rows with labels. Scoring, predicting, evaluating, timing and teaching all go this way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tars_model.catalog.row_labels import IdLists
from tars_model.classifiers.base import Classifier, EncodedCatalog
from tars_model.decisions.decider import Decider
from tars_model.decisions.layouts import widen
from tars_model.decisions.reuse import ReusableScores
from tars_model.decisions.rule import DecisionRule
from tars_model.decisions.scores import Scores
from tars_model.texts import Texts
from tars_model.vectors import TextVectors


class TaggedChunk(NamedTuple):
    """The scores of some consecutive texts, and the rows that were decided from them."""

    scores: Scores
    results: pa.Table
    # For each row of `results`, the number of its text. In the pairs layout, a text has several rows.
    text_rows: np.ndarray

    @staticmethod
    def concatenate(chunks: Sequence[TaggedChunk]) -> TaggedChunk:
        """Join consecutive chunks into one."""
        scores, results, text_rows = zip(*chunks, strict=True)
        return TaggedChunk(Scores.concatenate(scores), pa.concat_tables(results), np.concatenate(text_rows))

    def between(self, start: int, stop: int) -> TaggedChunk:
        """Return a range of the texts, numbered from 0 again. The chunk must start with text 0."""
        first, beyond = np.searchsorted(self.text_rows, [start, stop])
        results = self.results.slice(first, beyond - first)
        return TaggedChunk(self.scores.between(start, stop), results, self.text_rows[first:beyond] - start)


class Tagger:
    """A classifier, with an encoded catalog and the rule that chooses labels."""

    def __init__(self, classifier: Classifier, encoded: EncodedCatalog, rule: DecisionRule) -> None:
        self.classifier = classifier
        self.encoded = encoded
        self.decider = Decider(encoded.catalog, rule)

    def tag(
        self,
        texts: Texts,
        layout: str = "documents",
        reusable: ReusableScores | None = None,
        candidates: IdLists | None = None,
        vectors: TextVectors | None = None,
    ) -> Iterator[TaggedChunk]:
        """Yield consecutive chunks of the texts, in bounded memory. There is always at least one."""
        start = 0
        for scores in self.classifier.stream(texts, self.encoded, reusable, candidates, vectors):
            yield decide_chunk(self.decider, scores, layout, start)
            start += len(scores)


def decide_chunk(decider: Decider, scores: Scores, layout: str, start: int = 0) -> TaggedChunk:
    """Choose labels from scores, and lay out the rows. `start` is the number of the first text."""
    if layout == "pairs":
        rows, results = decider.decide_pairs(scores)
        return TaggedChunk(scores, results, start + rows)
    results = widen(decider.decide(scores), decider) if layout == "wide" else decider.decide(scores)
    return TaggedChunk(scores, results, start + np.arange(len(scores)))
