"""The GPU path against the Transformers pipeline. Needs only torch, transformers and pyarrow, and no network."""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.common import ask_pipeline, print_table, timed, zero_shot_pipeline
from benchmarks.random_models import save_random_model
from tars_model import Catalog, Classifier
from tars_model.engines.torch_engine import TorchEngine

# The shape of the default pair model.
SHAPE: dict[str, Any] = {
    "hidden_size": 384,
    "num_hidden_layers": 12,
    "num_attention_heads": 6,
    "intermediate_size": 1536,
    "vocab_size": 128_100,
}
WORDS = [f"word{number}" for number in range(5000)]


def measure(model: Path, texts: list[str], given: argparse.Namespace) -> Iterator[list[object]]:
    catalog = Catalog(WORDS[:4])
    few = texts[: max(1, len(texts) // 8)]
    stock = Classifier.load(model, device=given.device, dtype="float32", engine="stock")
    expected = np.asarray(stock.score(few, catalog))
    template = stock.checkpoint.card.template
    tokens = stock.tokeniser.encode(texts).lengths.mean() + stock.encode_catalog(catalog).labels.lengths.mean() + 3

    def row(name: str, seconds: float, scores: Any) -> list[object]:
        pairs = len(scores) * len(catalog) / seconds
        off = np.abs(np.asarray(scores)[: len(few)] - expected).max()
        return [name, f"{len(scores) / seconds:,.1f}", f"{pairs:,.0f}", f"{pairs * tokens:,.0f}", f"{off:.1e}"]

    for dtype in given.dtypes:
        peer = zero_shot_pipeline(model, device=given.device, dtype=getattr(torch, dtype))
        ask_pipeline(peer, few[:2], catalog, template)
        for size in given.batch_sizes:
            yield row(f"pipeline, {dtype}, batches of {size}", *timed(ask_pipeline, peer, few, catalog, template, size))
        ours = Classifier.load(model, device=given.device, dtype=dtype, engine="torch")
        ours.score(few, catalog)
        assert isinstance(ours.engine, TorchEngine)
        for budget in given.token_budgets:
            ours.engine.token_budget = budget
            yield row(f"tars, {dtype}, {budget:,} tokens a batch", *timed(ours.score, texts, catalog))


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--model", type=Path, help="A local NLI model. By default, random weights.")
    arguments.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    arguments.add_argument("--documents", type=int, default=8192)
    arguments.add_argument("--dtypes", nargs="+", default=["float32", "float16"])
    arguments.add_argument("--batch-sizes", nargs="+", type=int, default=[1, 32, 128, 512])
    arguments.add_argument("--token-budgets", nargs="+", type=int, default=[8192, 32_768, 131_072])
    given = arguments.parse_args()
    if given.device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("There is no GPU that torch can use. Try --device cpu --documents 16.")
    generator = np.random.default_rng(0)
    lengths = generator.lognormal(3.8, 0.3, given.documents).astype(int) + 1  # about those of news summaries
    texts = [" ".join(WORDS[word] for word in generator.integers(len(WORDS), size=length)) for length in lengths]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TARS_HOME"] = folder
        model = given.model or save_random_model(Path(folder, "model"), "deberta-v2", WORDS, **SHAPE)
        print_table(
            ["Scorer", "Documents/s", "Pairs/s", "Tokens/s", "Off stock float32 by"], measure(model, texts, given)
        )


if __name__ == "__main__":
    main()
