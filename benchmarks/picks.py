"""What 100 reviewed rows teach `tars adapt`, by the way that they were picked. True labels simulate the reviewer."""

import shutil
import statistics
from argparse import Namespace
from functools import partial
from typing import Literal

import numpy as np
import pyarrow.csv as csv
import pyarrow.parquet as pq

import pipeline
from benchmarks.common import learn, load_test, parser, print_table, remembered
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL

DATASETS = ["agnews", "dbpedia14", "stackoverflow", "banking77", "trec6"]
REVIEWED = 100
CORPUS_ROWS = 2000
Pick = Literal["useful", "random"]
PICKS: list[Pick] = ["useful", "random"]


def accuracy_after_review(given: Namespace, dataset: str, pick: Pick, seed: int) -> float:
    """Tag a random part of the training split, review some of it, and return the next model's accuracy."""
    test, catalog = load_test(given.data, dataset, given.test_rows)
    train = pq.read_table(given.data / dataset / "train.parquet")
    train = train.take(np.random.default_rng(seed).permutation(len(train))[:CORPUS_ROWS])
    corpus = train.select(["id", "text"])
    work = given.work / "run"
    shutil.rmtree(work, ignore_errors=True)
    pipeline.score(corpus, catalog, work / "scores", model=DEFAULT_DUAL_MODEL, runner="local", track=False)
    pipeline.report(work / "scores", review=work / "review.csv", pick=pick, review_rows=REVIEWED, inputs=corpus)
    ids = csv.read_csv(work / "review.csv", parse_options=csv.ParseOptions(newlines_in_values=True))["id"].to_pylist()
    reviewed = train.filter([id_ in ids for id_ in train["id"].to_pylist()])
    learnt = learn(train, catalog, work / "model", given.work / "storage", examples=reviewed, seed=seed)
    return 100 * pipeline.evaluate(test, catalog, model=learnt.output, force_label=True, runner="local").accuracy


def main() -> None:
    """Print the table."""
    arguments = parser(__doc__, work=True)
    arguments.add_argument("--datasets", nargs="+", default=DATASETS)
    arguments.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments.add_argument("--test-rows", type=int, default=1000)
    given = arguments.parse_args()

    def figure(dataset: str, pick: Pick, seed: int) -> float:
        file = given.work / f"{dataset}-{pick}-{seed}.json"
        return remembered(file, partial(accuracy_after_review, given, dataset, pick, seed))

    def row(pick: Pick) -> list[str]:
        means = [statistics.mean(figure(dataset, pick, seed) for seed in given.seeds) for dataset in given.datasets]
        return [pick, *(f"{mean:.1f}" for mean in [*means, statistics.mean(means)])]

    print_table(["Pick", *given.datasets, "Mean"], map(row, PICKS))


if __name__ == "__main__":
    main()
