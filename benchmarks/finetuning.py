"""How long `tars finetune` of the default pair model takes on a few rows, and how well it learns, against a release."""

import resource
import shutil
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.common import CHECKOUT, load_test, parser, print_table, remembered, tars, timed


def cpu_seconds() -> float:
    """Return the CPU time of all commands that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_once(given: Namespace, dataset: str, checkout: Path, folder: Path) -> dict[str, float]:
    """Return the wall and CPU seconds of the whole command, and its model's accuracy with a label on every text."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    rows = pq.read_table(given.data / dataset / "train.parquet")
    pq.write_table(
        rows.take(np.random.default_rng(given.seed).permutation(len(rows))[: given.rows]), folder / "a.parquet"
    )
    pq.write_table(load_test(given.data, dataset, given.test_rows)[0], folder / "test.parquet")
    shared = ["--labels", given.data / dataset / "labels.csv", "--runner", "local"]
    places = ["--output", folder / "model", "--storage", folder / "storage", "--seed", given.seed]
    before = cpu_seconds()
    seconds, _ = timed(tars, "finetune", folder / "a.parquet", *shared, *places, checkout=checkout)
    cpu = cpu_seconds() - before
    measured = tars("evaluate", folder / "test.parquet", *shared, "--model", folder / "model", "--force-label")
    return {"seconds": seconds, "cpu": cpu, "accuracy": 100 * measured["accuracy"]}


def measure(given: Namespace) -> Iterator[list[str]]:
    """Yield two rows of the table for each data set."""
    for dataset in given.datasets:
        runs = {}
        for name, checkout in [("release", given.release), ("checkout", CHECKOUT)]:
            folder = given.work / f"{dataset}-{given.rows}-{given.seed}-{name}"
            runs[name] = remembered(
                folder.with_suffix(".json"), partial(measure_once, given, dataset, checkout, folder)
            )
            run = runs[name]
            ratio = f"{runs['release']['cpu'] / run['cpu']:.1f}×"
            yield [dataset, name, f"{run['seconds']:.0f}", f"{run['cpu']:.0f}", ratio, f"{run['accuracy']:.1f}"]


def main() -> None:
    """Print the comparison."""
    arguments = parser(__doc__, work=True)
    arguments.add_argument("--release", type=Path, required=True, help="The checkout to compare with.")
    arguments.add_argument("--datasets", nargs="+", default=["trec6"])
    arguments.add_argument("--rows", type=int, default=80)
    arguments.add_argument("--test-rows", type=int, default=500)
    arguments.add_argument("--seed", type=int, default=0)
    headings = ["Dataset", "Code", "Seconds", "CPU seconds", "Faster by", "Accuracy"]
    print_table(headings, measure(arguments.parse_args()))


if __name__ == "__main__":
    main()
