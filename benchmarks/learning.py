"""How long `tars adapt` takes with no labels, and how accurate its model is, against another checkout."""

import shutil
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.common import CHECKOUT, load_test, parser, print_table, remembered, tars, timed

DATASETS = ["agnews", "dbpedia14", "banking77", "yelp_full"]


def measure_once(given: Namespace, dataset: str, checkout: Path, folder: Path) -> dict[str, float]:
    """Return the seconds of the whole command, with nothing cached but the models, and its model's accuracy."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    corpus = folder / "corpus.parquet"
    test = folder / "test.parquet"
    pq.write_table(pq.read_table(given.data / dataset / "train.parquet", columns=["text"]), corpus)
    pq.write_table(load_test(given.data, dataset, given.test_rows)[0], test)
    shared = ["--labels", given.data / dataset / "labels.csv", "--runner", "local"]
    places = ["--output", folder / "model", "--storage", folder / "storage"]
    seconds, _ = timed(tars, "adapt", corpus, *shared, *places, checkout=checkout)
    measured = tars("evaluate", test, *shared, "--model", folder / "model", checkout=checkout)
    return {"seconds": seconds, "accuracy": 100 * measured["accuracy"]}


def measure(given: Namespace) -> Iterator[list[str]]:
    """Yield a row of the table for each data set."""
    for dataset in given.datasets:
        runs = []
        for name, checkout in [("release", given.release), ("checkout", CHECKOUT)]:
            folder = given.work / f"{dataset}-{name}"
            runs.append(
                remembered(folder.with_suffix(".json"), partial(measure_once, given, dataset, checkout, folder))
            )
        theirs, ours = runs
        seconds = [f"{run['seconds']:.0f}" for run in runs]
        accuracies = [f"{run['accuracy']:.1f}" for run in runs]
        yield [dataset, *seconds, f"{theirs['seconds'] / ours['seconds']:.1f}×", *accuracies]


def main() -> None:
    """Print the comparison."""
    arguments = parser(__doc__, work=True)
    arguments.add_argument("--release", type=Path, required=True, help="The checkout to compare with.")
    arguments.add_argument("--datasets", nargs="+", default=DATASETS)
    arguments.add_argument("--test-rows", type=int, default=3000)
    headings = ["Dataset", "Seconds, release", "Seconds", "Faster by", "Accuracy, release", "Accuracy"]
    print_table(headings, measure(arguments.parse_args()))


if __name__ == "__main__":
    main()
