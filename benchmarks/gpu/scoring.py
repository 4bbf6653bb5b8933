"""Scoring with a pair model beside the Transformers pipeline, and with a dual one beside sentence-transformers."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import ask_pipeline, zero_shot_pipeline
from benchmarks.gpu.workload import CATALOG, Row, Workload
from tars_model import Classifier
from tars_model.checkpoints.foreign import NLI_TEMPLATE
from tars_model.engines.torch_engine import TorchEngine


def _ours(work: Workload, model: Path, texts: list[str]) -> Iterator[Row]:
    few = texts[: len(texts) // 8]
    expected = np.asarray(
        Classifier.load(model, device=work.device, dtype="float32", engine="stock").score(few, CATALOG)
    )
    ours = Classifier.load(model, device=work.device, dtype=work.dtype, engine="torch")
    assert isinstance(ours.engine, TorchEngine)
    for budget in work.size.token_budgets:
        ours.engine.token_budget = budget
        error = np.abs(np.asarray(ours.score(few, CATALOG)) - expected).max()
        rate = work.rate(len(texts), ours.score, texts, CATALOG)
        yield Row(f"tars, {budget:,} tokens a batch", rate, work.flops(model, texts), error)


def by_pipeline(work: Workload) -> Iterator[Row]:
    """Yield the rate of the zero-shot pipeline at each batch size."""
    few = work.texts(work.size.documents // 8)
    peer = zero_shot_pipeline(work.pair_model, device=work.device, dtype=getattr(torch, work.dtype))
    for size in work.size.batch_sizes:
        rate = work.rate(len(few), ask_pipeline, peer, few, CATALOG, NLI_TEMPLATE, size)
        yield Row(f"Transformers' pipeline, batches of {size}", rate, work.flops(work.pair_model, few))


def pair(work: Workload) -> Iterator[Row]:
    """Yield the rates of scoring every label with the pair model."""
    yield from _ours(work, work.pair_model, work.texts(work.size.documents))
    yield from by_pipeline(work)


def dual(work: Workload) -> Iterator[Row]:
    """Yield the rates of the dual model. The peer only embeds the texts."""
    texts = work.texts(work.size.documents)
    yield from _ours(work, work.dual_model, texts)
    from sentence_transformers import SentenceTransformer

    peer = SentenceTransformer(str(work.dual_model), device=work.device).to(getattr(torch, work.dtype))
    for size in work.size.batch_sizes:
        rate = work.rate(len(texts), peer.encode, texts, batch_size=size)
        yield Row(f"sentence-transformers, batches of {size}", rate, work.flops(work.dual_model, texts))
