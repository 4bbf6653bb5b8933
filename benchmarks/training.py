"""Pair models trained with default settings, measured on test splits that no setting was chosen on."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.common import parser, print_table, tars
from tars_model.checkpoints.checkpoint import DEFAULT_PAIR_MODEL

GOEMOTIONS_ROWS = 1000
# Dataset: the base model, training flags, test rows and the metric.
CASES = {
    "trec6": ("cross-encoder/ms-marco-MiniLM-L6-v2", [], 500, "accuracy"),
    "dbpedia14": (DEFAULT_PAIR_MODEL, ["--shots", "8"], 1000, "accuracy"),
    "goemotions": (DEFAULT_PAIR_MODEL, ["--epochs", "1"], 200, "micro_f1"),
}


def measure(data: Path, work: Path, datasets: list[str], before: bool) -> Iterator[list[object]]:
    work.mkdir(parents=True, exist_ok=True)
    for dataset in datasets:
        base, flags, rows, metric = CASES[dataset]
        train = data / dataset / "train.parquet"
        labels = ["--labels", data / dataset / "labels.csv"]
        if dataset == "goemotions":
            sample = pq.read_table(train).slice(0, GOEMOTIONS_ROWS)
            pq.write_table(sample, train := work / "goemotions.parquet")
        trained = tars("finetune", train, *labels, "--model", base, *flags, "--output", work / f"pair-{dataset}")
        test = ["evaluate", data / dataset / "test.parquet", *labels, "--limit", rows, "--force-label", "--model"]
        start = f"{100 * tars(*test, base)[metric]:.1f}" if before else ""
        yield [dataset, base, trained["examples"], metric, start, f"{100 * tars(*test, trained['output'])[metric]:.1f}"]


def main() -> None:
    arguments = parser(__doc__, work=True)
    arguments.add_argument("--datasets", nargs="+", default=list(CASES), choices=list(CASES))
    arguments.add_argument("--skip-before", action="store_true", help="Do not measure the base models.")
    given = arguments.parse_args()
    rows = measure(given.data, given.work, given.datasets, not given.skip_before)
    print_table(["Dataset", "From", "Examples", "Metric", "Before", "After"], rows)


if __name__ == "__main__":
    main()
