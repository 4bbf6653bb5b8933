"""A vector for each of some texts, from the actor pool where there is one."""

import logging
import time
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import safetensors.numpy

from pipeline.messages import counted
from pipeline.models.scorer import Scorer
from pipeline.progress import Progress
from pipeline.runners.placement import Placement
from pipeline.runners.session import ray_session
from pipeline.storage.errors import reading_from, writing_to
from pipeline.storage.path import StoragePath
from tars_model.fingerprints import fingerprint_json

TEXTS_AT_ONCE = 1024
log = logging.getLogger("tars")


def embed_texts(scorer: Scorer, texts: pa.Array, placement: Placement, store: StoragePath) -> np.ndarray:
    """They are kept in `store`, so that a run which stops later need not embed them again."""
    file = store / f"{fingerprint_json([scorer.model.checkpoint.fingerprint, texts.to_pylist()])}.safetensors"
    with reading_from(file):
        if file.exists():
            return safetensors.numpy.load(file.read())["vectors"].copy()
    log.info("Embedding %s.", counted(len(texts), "text"))
    pieces = _here(scorer, texts) if placement.is_local(is_small=True) else _on_pool(scorer, texts, placement.workers)
    by_start = {}
    with Progress("texts", len(texts)) as progress:
        began = time.monotonic()
        for start, piece in pieces:
            by_start[start] = piece
            progress.advance(len(piece), time.monotonic() - began)
    vectors = np.nan_to_num(np.concatenate([by_start[start] for start in sorted(by_start)]))
    with writing_to(file):
        store.make()
        with file.whole() as partial:
            partial.write(safetensors.numpy.save({"vectors": vectors}))
    return vectors


def _here(scorer: Scorer, texts: pa.Array) -> Iterator[tuple[int, np.ndarray]]:
    classifier = scorer.classifier(scorer.device)
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        yield start, classifier.embed(texts.slice(start, TEXTS_AT_ONCE))


def _on_pool(scorer: Scorer, texts: pa.Array, workers: int | None) -> Iterator[tuple[int, np.ndarray]]:
    with ray_session():
        import ray.data

        from pipeline.runners.datasets import pack, rows_of, unpack, work_dataset
        from pipeline.runners.scoring.actor_config import ActorConfig
        from pipeline.runners.scoring.sizing import MOST_UNIT_BYTES, size_pool
        from pipeline.runners.scoring.work import prepare_labels

        class Embedder:
            def __init__(self, config: ActorConfig) -> None:
                self.classifier = config.start().classifier

            def __call__(self, batch: pa.Table) -> pa.Table:
                return pack(*((start, self.classifier.embed(piece)) for start, piece in unpack(batch)))

        pieces = [(at, texts.slice(at, TEXTS_AT_ONCE).to_pylist()) for at in range(0, len(texts), TEXTS_AT_ONCE)]
        pool = size_pool(scorer, workers).at_most(len(pieces))
        embedded = work_dataset(pieces, buffer_bytes=2 * MOST_UNIT_BYTES * pool.workers).map_batches(
            Embedder,
            fn_constructor_args=(ActorConfig.pack(scorer, prepare_labels(scorer), pool),),
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(size=pool.workers, max_tasks_in_flight_per_actor=2),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
        )
        yield from rows_of(embedded, while_idle=lambda: None)
