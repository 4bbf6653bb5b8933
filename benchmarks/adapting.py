"""`tars adapt` on a training split's texts, with no labels and with a few, measured on the whole test split."""

import statistics
from argparse import Namespace
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import pipeline
from benchmarks.common import load_test, parser, print_table
from pipeline.inputs.selection import choose_shots
from tars_model import Catalog

SHOTS = {
    "dbpedia14": 8,
    "agnews": 8,
    "trec6": 8,
    "trec50": 10,
    "banking77": 10,
    "clinc150": 10,
    "amazon_full": 10,
    "goemotions": 10,
}
OUT_OF_SCOPE = "oos"
HEADINGS = ["Dataset", "Examples a label", "Accuracy", "By seed", "Relied on", "Seconds"]


def true_labels(table: pa.Table, catalog: Catalog) -> list[list[int]]:
    """No label for a row that is out of scope."""
    is_multi_label = "labels" in table.column_names
    rows = table["labels"].to_pylist() if is_multi_label else [[id_] for id_ in table["label"].to_pylist()]
    return [[catalog.positions[id_] for id_ in ids if id_ in catalog.positions] for ids in rows]


def in_scope(table: pa.Table, catalog: Catalog) -> pa.Table:
    return table.filter(list(map(bool, true_labels(table, catalog))))


def adapt_and_measure(data: Path, work: Path, dataset: str, shots: int, seed: int) -> tuple[float, str, float]:
    test, catalog = load_test(data, dataset)
    catalog = catalog.without([OUT_OF_SCOPE])
    train = pq.read_table(data / dataset / "train.parquet")
    labelled = in_scope(train, catalog)
    is_multi_label = "labels" in train.column_names
    result = pipeline.adapt(
        train.select(["text"]),
        catalog,
        work / f"{dataset}-{shots}-{seed}",
        examples=[labelled.filter(choose_shots(true_labels(labelled, catalog), shots, seed))] if shots else [],
        multi_label=is_multi_label,
        seed=seed,
    )
    measured = pipeline.evaluate(in_scope(test, catalog), catalog, model=result.output, multi_label=is_multi_label)
    return measured.micro_f1 if is_multi_label else measured.accuracy, ", ".join(result.relied_on), result.seconds


def measure(given: Namespace) -> Iterator[list[object]]:
    for dataset, mode in product(given.datasets, given.modes):
        shots = SHOTS[dataset] if mode == "examples" else 0
        runs = [adapt_and_measure(given.data, given.work, dataset, shots, seed) for seed in given.seeds]
        figures, sources, seconds = zip(*runs, strict=True)
        yield [
            dataset,
            shots,
            f"{100 * statistics.mean(figures):.1f}",
            ", ".join(f"{100 * figure:.1f}" for figure in figures),
            "; ".join(dict.fromkeys(sources)),
            f"{max(seconds):.0f}",
        ]


def main() -> None:
    arguments = parser(__doc__, work=True)
    arguments.add_argument("--datasets", nargs="+", default=list(SHOTS), choices=list(SHOTS))
    arguments.add_argument("--modes", nargs="+", default=["names", "examples"], choices=["names", "examples"])
    arguments.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    print_table(HEADINGS, measure(arguments.parse_args()))


if __name__ == "__main__":
    main()
