"""Embeds texts for a lesson. The sample is kept in fixed pieces, so that any later run on it finds its vectors."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from pipeline.commands.adapt.answers import text_table
from pipeline.commands.adapt.cache import VECTORS, Cache
from pipeline.commands.adapt.lesson import Lesson
from pipeline.messages import counted
from pipeline.models.scorer import Scorer
from pipeline.runners.placement import Placement
from pipeline.runners.scoring.in_memory import embed_piece
from tars_model import Catalog, Label
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.engines.runtime import Dtype, Runtime

# A sample grows by this many texts for each label, so a smaller one is whole pieces of a larger one.
TEXTS_IN_A_PIECE = 100
log = logging.getLogger("tars")


@dataclass(frozen=True)
class Embedder:
    """An embedder takes each vector from `--vectors` or the cache where it can, and otherwise runs the encoder."""

    lesson: Lesson
    cache: Cache

    def embed(self, encoder: Checkpoint, texts: Sequence[str], dtype: Dtype | None = None) -> np.ndarray:
        """Return a vector for each text. With a `dtype`, it is computed on this machine's CPU in that arithmetic."""
        settings = self.lesson.settings
        # One label spares embedding a large catalog each time that the encoder is loaded.
        first = self.lesson.catalog.flattened.labels[0]
        scorer = replace(self.lesson.scorer(encoder), catalog=Catalog([Label(first.id, first.name)]))
        if dtype:
            on_cpu = replace(scorer, device="cpu", dtype="fastest" if dtype == "int8" else dtype)
            return self._embed_afresh(on_cpu, texts, Placement("local", None))
        store = scorer.vector_store(settings.vectors, settings.text_column)
        stored, is_found = store.search(pa.array(texts)) if store else (None, np.zeros(len(texts), bool))
        if stored is None:
            return self._embed_afresh(scorer, texts, settings.placement)
        log.info("Found the vectors of %s in %s.", counted(int(is_found.sum()), "text"), settings.vectors)
        if not is_found.all():
            missing = [text for text, has_vector in zip(texts, is_found, strict=True) if not has_vector]
            stored.vectors[~is_found] = self._embed_afresh(scorer, missing, settings.placement)
        return np.nan_to_num(stored.vectors)

    def _embed_afresh(self, scorer: Scorer, texts: Sequence[str], placement: Placement) -> np.ndarray:
        dtype: str = scorer.dtype
        if dtype == "fastest" and placement.is_local(is_small=True):  # so that a later check of int8 finds them
            dtype = Runtime.choose(scorer.on_driver.device, "fastest").dtype
        request = [scorer.model.checkpoint.network_fingerprint, dtype]
        wanted = dict.fromkeys(texts)
        pieces = [
            piece
            for piece in _pieces(self.lesson.sample.texts)
            if 2 * sum(map(wanted.__contains__, piece)) > len(piece)
        ]
        covered = {text for piece in pieces for text in piece}
        pieces += _pieces([text for text in wanted if text not in covered])
        results = self.cache.run(VECTORS, request, scorer, embed_piece, list(map(text_table, pieces)), placement)
        rows = {text: row for row, text in enumerate(text for piece in pieces for text in piece)}
        vectors = results["vector"].combine_chunks().flatten().to_numpy().reshape(len(results), -1)
        return vectors[[rows[text] for text in texts]]


def _pieces(texts: Sequence[str]) -> list[Sequence[str]]:
    return [texts[start : start + TEXTS_IN_A_PIECE] for start in range(0, len(texts), TEXTS_IN_A_PIECE)]
