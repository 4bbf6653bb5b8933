"""The models and texts that every part measures, and how it times them."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.random_models import save_random_dual, save_random_model
from tars_model import Catalog, Classifier

WORDS = [f"word{number}" for number in range(5000)]
CATALOG = Catalog(WORDS[:4])


@dataclass(frozen=True, kw_only=True)
class Size:
    """How large the models and the work are, and for how many seconds each thing is timed."""

    pair_shape: dict[str, Any]
    dual_shape: dict[str, Any]
    documents: int
    corpus: int
    batch_sizes: tuple[int, ...]
    token_budgets: tuple[int, ...]
    training_batch: int
    matrix: int
    seconds: float


_WIDE = {"hidden_size": 384, "intermediate_size": 1536}
_NARROW = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
# The shapes are those of the default models.
FULL = Size(
    pair_shape=_WIDE | {"num_hidden_layers": 12, "num_attention_heads": 6, "vocab_size": 128_100},
    dual_shape=_WIDE | {"num_hidden_layers": 6, "num_attention_heads": 12, "vocab_size": 30_522},
    documents=8192,
    corpus=100_000,
    batch_sizes=(32, 128, 512),
    token_budgets=(8192, 32_768, 131_072),
    training_batch=32,
    matrix=8192,
    seconds=4,
)
TINY = Size(
    pair_shape=_NARROW,
    dual_shape=_NARROW,
    documents=16,
    corpus=100,
    batch_sizes=(8,),
    token_budgets=(1024,),
    training_batch=8,
    matrix=512,
    seconds=0.1,
)


class Row(NamedTuple):
    """One measurement. `flops` is the useful arithmetic for one text, and `error` the largest one of a score."""

    runner: str
    texts_per_second: float
    flops: float | None = None
    error: float | None = None


@dataclass
class Workload:
    """Models with random weights in a scratch folder, and texts with the length of news summaries."""

    folder: Path
    device: Any
    size: Size

    @property
    def dtype(self) -> Any:
        """Return the name of the type in which tars and its peers score."""
        return "float16" if self.device == "cuda" else "float32"

    @cached_property
    def pair_model(self) -> Path:
        """Return the folder of the pair model."""
        return save_random_model(self.folder / "pair", "deberta-v2", WORDS, **self.size.pair_shape)

    @cached_property
    def dual_model(self) -> Path:
        """Return the folder of the dual model."""
        return save_random_dual(self.folder / "dual", WORDS, **self.size.dual_shape)

    def texts(self, count: int) -> list[str]:
        """Return texts that take the labels in turn. Half of a text's words are from its label's own few."""
        generator = np.random.default_rng(0)
        texts = []
        for row, length in enumerate(generator.lognormal(3.8, 0.3, count).astype(int) + 1):
            own = row % len(CATALOG) + len(CATALOG) * generator.integers(20, size=length)
            words = np.where(generator.random(length) < 0.5, own, generator.integers(len(WORDS), size=length))
            texts.append(" ".join(WORDS[word] for word in words))
        return texts

    def flops(self, model: Path, texts: list[str]) -> float:
        """Return the arithmetic of the model's linear layers for a mean text, with no padding and no attention."""
        classifier = Classifier.load(model, device="cpu")
        tokens = classifier.tokeniser.encode(texts).lengths.mean() + 2
        if classifier.cost_grows_with_labels:
            tokens += classifier.encode_catalog(CATALOG).labels.lengths.mean() + 1
        return classifier.flops_per_text(CATALOG, tokens)

    def rate(self, count: float, work: Callable[..., Any], *arguments: Any, **keywords: Any) -> float:
        """Return `count` for each second that a call takes, after one call that is not timed."""

        def finish() -> float:
            work(*arguments, **keywords)
            if self.device == "cuda":
                torch.cuda.synchronize()
            return time.perf_counter()

        ends = [finish()]
        while ends[-1] - ends[0] < self.size.seconds:
            ends.append(finish())
        return count * (len(ends) - 1) / (ends[-1] - ends[0])

    def peak_flops(self) -> float:
        """Return the rate at which the device multiplies large matrices."""
        side = self.size.matrix
        matrix = torch.randn(side, side, device=self.device, dtype=getattr(torch, self.dtype))
        return self.rate(2 * side**3, torch.matmul, matrix, matrix)
