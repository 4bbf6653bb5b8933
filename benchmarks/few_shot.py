"""Dual models from a few examples a label, on whole test splits; or SetFit, from the same encoder and examples."""

import statistics
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import pipeline
from benchmarks.common import load_test, parser, print_table
from pipeline.inputs.selection import choose_shots
from tars_model import Classifier
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, Checkpoint
from tars_model.decisions.metrics import measure

SHOTS = {"agnews": 8, "dbpedia14": 8, "trec6": 8, "trec50": 10, "banking77": 10}
# The SetFit paper's number of pairs for each example. The library's default, every pair, takes hours on Banking77.
SETFIT_ITERATIONS = 20


def ours(data: Path, work: Path, dataset: str, seed: int) -> tuple[float, float]:
    """Accuracy, and micro F1 when each label is instead chosen on its own at a threshold of 0.5."""
    folder = data / dataset
    model = work / f"dual-{dataset}-{seed}"
    pipeline.finetune(
        folder / "train.parquet", folder / "labels.csv", model, architecture="dual", shots=SHOTS[dataset], seed=seed
    )
    test, catalog = load_test(data, dataset)
    scores = np.asarray(Classifier.load(model).score(test["text"], catalog))
    true = [[catalog.positions[id_]] for id_ in test["label"].to_pylist()]
    best = scores.argmax(1)[:, None].tolist()
    passing = [np.flatnonzero(row >= 0.5).tolist() for row in scores]
    return measure(true, best, catalog.ids).accuracy, measure(true, passing, catalog.ids).micro_f1


def setfit(data: Path, work: Path, dataset: str, seed: int) -> tuple[float, float]:
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    from tars_model.training.fast_linear import onednn_is_faster, use_onednn

    test, catalog = load_test(data, dataset)
    train = pq.read_table(data / dataset / "train.parquet")
    labels = [[catalog.positions[id_]] for id_ in train["label"].to_pylist()]
    chosen = choose_shots(labels, SHOTS[dataset], seed)
    examples = {"text": train["text"].filter(chosen).to_pylist(), "label": np.ravel(labels)[chosen].tolist()}
    model = SetFitModel.from_pretrained(str(Checkpoint.open(DEFAULT_DUAL_MODEL).folder), device="cpu")
    if onednn_is_faster():
        use_onednn(model.model_body)
    with tempfile.TemporaryDirectory() as scratch:
        settings = TrainingArguments(
            output_dir=scratch, num_iterations=SETFIT_ITERATIONS, seed=seed, save_strategy="no", report_to="none"
        )
        Trainer(model=model, args=settings, train_dataset=Dataset.from_dict(examples)).train()
    true = [catalog.positions[id_] for id_ in test["label"].to_pylist()]
    return float(np.mean(np.asarray(model.predict(test["text"].to_pylist())) == true)), float("nan")


def main() -> None:
    arguments = parser(__doc__, work=True)
    arguments.add_argument("--datasets", nargs="+", default=list(SHOTS), choices=list(SHOTS))
    arguments.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments.add_argument("--setfit", action="store_true", help="Needs: pip install '.[benchmarks]'")
    given = arguments.parse_args()

    def rows() -> Iterator[list[object]]:
        for dataset in given.datasets:
            method = setfit if given.setfit else ours
            accuracies, f1s = zip(*(method(given.data, given.work, dataset, seed) for seed in given.seeds), strict=True)
            each = ", ".join(f"{100 * accuracy:.1f}" for accuracy in accuracies)
            means = [f"{100 * statistics.mean(figures):.1f}" for figures in (accuracies, f1s)]
            yield [dataset, SHOTS[dataset], means[0], each, means[1]]

    with nullcontext() if given.setfit else pipeline.ray_session():
        print_table(["Dataset", "Shots", "Accuracy", "By seed", "Micro F1 at 0.5"], rows())


if __name__ == "__main__":
    main()
