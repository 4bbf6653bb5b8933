"""Exact scoring against the Transformers zero-shot pipeline: the same weights, float32, and the same cores."""

import statistics
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

from benchmarks.common import ask_pipeline, load_test, parser, print_table, timed, zero_shot_pipeline
from tars_model import Classifier
from tars_model.engines.runtime import usable_cores

DOCUMENTS = {"agnews": 160, "dbpedia14": 40, "banking77": 8}
BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64)


def matmul_rate(hidden: int) -> float:
    """The best float32 rate that either runtime reaches on the model's largest product, on all cores."""
    layer = torch.nn.Linear(hidden, 4 * hidden, bias=False)
    inputs = torch.randn(1024, hidden)
    cores = usable_cores()
    repeats = 200 * 384**2 // hidden**2
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        torch.onnx.export(layer, (inputs,), f"{folder}/product.onnx", input_names=["inputs"], dynamo=False)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(f"{folder}/product.onnx", options)

        def in_onnx() -> None:
            with ThreadPoolExecutor(cores) as streams:
                list(streams.map(lambda _: len(session.run(None, {"inputs": inputs.numpy()})), range(repeats)))

        def in_torch() -> None:
            for _ in range(repeats):
                layer(inputs)

        seconds = min(timed(work)[0] for work in [in_onnx, in_torch] * 3)
    return repeats * 2 * len(inputs) * hidden * 4 * hidden / seconds


def lean_flops(tokens: int, hidden: int, layers: int) -> int:
    """The products that the lean pass performs: whole layers but for the last, of which only keys and values remain."""
    return tokens * 2 * hidden**2 * (12 * (layers - 1) + 2)


def compare(data: Path, dataset: str, ours: Classifier, peer: Any, rounds: int, peak: float) -> Iterator[list[object]]:
    table, catalog = load_test(data, dataset, DOCUMENTS[dataset])
    texts = table["text"].to_pylist()
    template = ours.checkpoint.card.template
    wordings = catalog.wordings(template)
    tokens = sum(len(ids) for text in texts for ids in peer.tokenizer([text] * len(wordings), wordings).input_ids)

    ours.score(texts[:4], catalog)
    ask_pipeline(peer, texts[:2], catalog, template)
    sweep = {
        size: timed(ask_pipeline, peer, texts[: len(texts) // 4], catalog, template, size)[0] for size in BATCH_SIZES
    }
    # The sweep is short, so its two best sizes both run in full.
    sizes = {1, *sorted(sweep, key=sweep.__getitem__)[:2]}
    times: dict[int | None, list[float]] = {}
    for _ in range(rounds):
        times.setdefault(None, []).append(timed(ours.score, texts, catalog)[0])
        for size in sizes:
            times.setdefault(size, []).append(timed(ask_pipeline, peer, texts, catalog, template, size)[0])
    seconds = {size: statistics.median(taken) for size, taken in times.items()}

    config = peer.model.config
    flops = lean_flops(tokens, config.hidden_size, config.num_hidden_layers)
    best = min(sizes, key=seconds.__getitem__)
    for name, key in [("pipeline, default", 1), (f"pipeline, best batch size ({best})", best), ("tars", None)]:
        rates = np.array([len(texts), len(texts) * len(catalog), tokens]) / seconds[key]
        ratio = f"{seconds[key] / seconds[None]:.2f}×" if key else f"{flops / seconds[None] / peak:.0%} of the rate"
        yield [dataset, name, f"{rates[0]:.1f}", f"{rates[1]:,.0f}", f"{rates[2]:,.0f}", ratio]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--datasets", nargs="+", default=list(DOCUMENTS), choices=list(DOCUMENTS))
    arguments.add_argument("--rounds", type=int, default=1)
    given = arguments.parse_args()
    ours = Classifier.load(device="cpu")
    peer = zero_shot_pipeline(ours.checkpoint.folder, device="cpu")
    torch.set_num_threads(usable_cores())
    peak = matmul_rate(peer.model.config.hidden_size)
    print(f"{usable_cores()} cores; matrix-multiply rate {peak / 1e9:.0f} GFLOPS")
    print_table(
        ["Dataset", "Scorer", "Documents/s", "Pairs/s", "Tokens/s", "tars is faster by"],
        (row for dataset in given.datasets for row in compare(given.data, dataset, ours, peer, given.rounds, peak)),
    )


if __name__ == "__main__":
    main()
