"""The paper's two ways to a cheaper pair model: shallow cross-attention (`split`), and one trial of pruning."""

import shutil
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

import pipeline
from benchmarks.common import load_test, parser, print_table, remembered, timed
from tars_model import Catalog, Classifier
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, DEFAULT_PAIR_MODEL, Checkpoint
from tars_model.networks.stock import load_stock

SHOTS = 10
TEST_ROWS = 500
TIMED_ROWS = 100
PRUNED_SHARES = (0.0, 0.25, 0.5)
PRUNING_ROWS = 200


def accuracy_of(model: str | Path, test: pa.Table, catalog: Catalog) -> float:
    chosen = [row["label"] for row in Classifier.load(model).predict(test["text"], catalog, force_label=True)]
    return 100 * float(np.mean(np.array(test["label"]) == chosen))


def rate_of(model: str | Path, test: pa.Table, catalog: Catalog) -> float:
    classifier = Classifier.load(model)
    classifier.score(test["text"][:4], catalog)
    return TIMED_ROWS / timed(classifier.score, test["text"][:TIMED_ROWS], catalog)[0]


def compare(given: Namespace) -> Iterator[list[object]]:
    for dataset in given.datasets:
        test, catalog = load_test(given.data, dataset, TEST_ROWS)
        for architecture in ("pair", "split", "dual"):
            model = given.work / f"{architecture}-{dataset}"
            options = {"model": DEFAULT_DUAL_MODEL, "shots": SHOTS, "runner": "local", "attach_report": False}
            train = given.data / dataset / "train.parquet"
            pipeline.finetune(train, catalog, model, architecture=architecture, **options)  # type: ignore[arg-type]
            accuracy = remembered(model.with_suffix(".json"), partial(accuracy_of, model, test, catalog))
            yield [dataset, architecture, f"{accuracy:.1f}", f"{rate_of(model, test, catalog):,.1f}"]


@torch.no_grad()
def save_pruned(share: float, folder: Path) -> None:
    """Each feed-forward layer loses the neurons with the smallest weights. Nothing is trained again."""
    checkpoint = Checkpoint.open(DEFAULT_PAIR_MODEL)
    model = load_stock(checkpoint, classifier=True)
    width = model.config.intermediate_size = round((1 - share) * model.config.intermediate_size)
    for layer in model.base_model.encoder.layer:
        wide = layer.intermediate.dense
        narrow = layer.output.dense
        kept = (wide.weight.norm(dim=1) * narrow.weight.norm(dim=0)).topk(width).indices
        wide.weight.data = wide.weight[kept]
        wide.bias.data = wide.bias[kept]
        narrow.weight.data = narrow.weight[:, kept].contiguous()
    shutil.copytree(checkpoint.folder, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    model.save_pretrained(folder)


def prune(given: Namespace) -> Iterator[list[object]]:
    test, catalog = load_test(given.data, "agnews", PRUNING_ROWS)
    for share in PRUNED_SHARES:
        folder = given.work / f"pruned-{share:.0%}"
        if share and not folder.exists():
            save_pruned(share, folder)
        model = folder if share else DEFAULT_PAIR_MODEL
        accuracy = remembered(folder.with_suffix(".json"), partial(accuracy_of, model, test, catalog))
        yield [f"{share:.0%}", f"{accuracy:.1f}", f"{rate_of(model, test, catalog):.1f}"]


def main() -> None:
    arguments = parser(__doc__, work=True)
    arguments.add_argument("--datasets", nargs="*", default=["trec50", "amazon_full"])
    given = arguments.parse_args()
    print_table(["Dataset", "Architecture", "Accuracy", "Documents/s"], compare(given))
    print_table(["Neurons removed", "Accuracy", "Documents/s"], prune(given))


if __name__ == "__main__":
    main()
