"""`tars adapt` on a training split's texts, with no labels and with a few, measured on the test split."""

import statistics
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import pipeline
from benchmarks.common import add_dtype, load_test, parser, print_table, remembered
from pipeline.commands.adapt.run import run_adaptation
from pipeline.inputs.selection import choose_shots
from pipeline.settings.training import AdaptSettings
from tars_model import Catalog
from tars_model.adapt.recipe import Recipe
from tars_model.checkpoints.checkpoint import DEFAULT_PAIR_MODEL

SHOTS = {
    "dbpedia14": 8,
    "agnews": 8,
    "trec6": 8,
    "trec50": 10,
    "banking77": 10,
    "clinc150": 10,
    "amazon_full": 10,
    "sst5": 10,
    "goemotions": 10,
}
OUT_OF_SCOPE = "oos"
# Model-written from the names alone: a line for each id, in alphabetical order.
DESCRIPTIONS = Path(__file__).with_name("banking77_descriptions.txt")
ABSENT_LABELS = 2
ABLATIONS = {"untrained": Recipe(trains_encoder="never"), "examples-untrained": Recipe(trains_encoder="never")}
MODES = ["names", "examples", "teacher", "descriptions", "uneven", "uneven-distill", *ABLATIONS]
HEADINGS = ["Dataset", "Mode", "Accuracy", "By seed", "Relied on", "Agreement", "Seconds"]


def true_labels(table: pa.Table, catalog: Catalog) -> list[list[int]]:
    """No label for a row that is out of scope."""
    is_multi_label = "labels" in table.column_names
    rows = table["labels"].to_pylist() if is_multi_label else [[id_] for id_ in table["label"].to_pylist()]
    return [[catalog.positions[id_] for id_ in ids if id_ in catalog.positions] for ids in rows]


def in_scope(table: pa.Table, catalog: Catalog) -> pa.Table:
    return table.filter(list(map(bool, true_labels(table, catalog))))


def made_uneven(table: pa.Table, catalog: Catalog) -> pa.Table:
    """Shares fall as 1/rank, in one fixed order of the labels, whose last two are absent."""
    ranked = np.random.default_rng(0).permutation(catalog.ids)[:-ABSENT_LABELS]
    rows_of = [np.flatnonzero(table["label"].to_numpy() == id_) for id_ in ranked]
    most = min(len(rows) * rank for rank, rows in enumerate(rows_of, 1))
    return table.take(np.sort(np.concatenate([rows[: round(most / rank)] for rank, rows in enumerate(rows_of, 1)])))


def learn(given: Namespace, dataset: str, catalog: Catalog, mode: str, seed: int) -> Any:
    train = pq.read_table(given.data / dataset / "train.parquet")
    options = {
        "output": given.work / f"{dataset}-{mode}-{seed}",
        "multi_label": "labels" in train.column_names,
        "seed": seed,
        "runner": "local",
        "storage": given.work / "storage",
    }
    if mode.startswith("uneven"):
        train = made_uneven(train, catalog)
    if mode == "uneven-distill":
        return pipeline.distill(train.select(["text"]), catalog, dtype=given.dtype, **options)
    if mode == "descriptions":
        descriptions = dict(
            zip(sorted(catalog.ids, key=str.casefold), DESCRIPTIONS.read_text().splitlines(), strict=True)
        )
        catalog = Catalog(replace(label, description=descriptions[label.id]) for label in catalog)
    if mode.startswith("examples"):
        labelled = in_scope(train, catalog)
        options["examples"] = [labelled.filter(choose_shots(true_labels(labelled, catalog), SHOTS[dataset], seed))]
    settings = AdaptSettings.gather(inputs=train.select(["text"]), labels=catalog, **options)
    return run_adaptation(settings, ABLATIONS.get(mode, Recipe()))


def measure_once(given: Namespace, dataset: str, mode: str, seed: int) -> dict[str, Any]:
    test, catalog = load_test(given.data, dataset, given.test_rows)
    catalog = catalog.without([OUT_OF_SCOPE])
    test = made_uneven(test, catalog) if mode.startswith("uneven") else in_scope(test, catalog)
    is_multi_label = "labels" in test.column_names
    learnt = None if mode == "teacher" else learn(given, dataset, catalog, mode, seed)
    model = learnt.output if learnt else DEFAULT_PAIR_MODEL
    measured = pipeline.evaluate(test, catalog, model=model, multi_label=is_multi_label, dtype=given.dtype)
    return {
        "figure": measured.micro_f1 if is_multi_label else measured.accuracy,
        "relied_on": ", ".join(learnt.relied_on) if learnt else "",
        "agreement": learnt and learnt.corpus_agreement,
        "seconds": learnt.seconds if learnt else 0,
    }


def measure(given: Namespace) -> Iterator[list[object]]:
    for dataset, mode in product(given.datasets, given.modes):
        runs = [
            remembered(
                given.work / f"{dataset}-{mode}-{seed}-{given.test_rows}.json",
                partial(measure_once, given, dataset, mode, seed),
            )
            for seed in ([0] if mode == "teacher" else given.seeds)
        ]
        yield [
            dataset,
            mode,
            f"{100 * statistics.mean(run['figure'] for run in runs):.1f}",
            ", ".join(f"{100 * run['figure']:.1f}" for run in runs),
            "; ".join(dict.fromkeys(run["relied_on"] for run in runs)),
            ", ".join(f"{run['agreement']:.0%}" for run in runs if run["agreement"] is not None),
            f"{max(run['seconds'] for run in runs):.0f}",
        ]


def main() -> None:
    arguments = parser(__doc__, work=True)
    add_dtype(arguments)
    arguments.add_argument("--datasets", nargs="+", default=list(SHOTS), choices=list(SHOTS))
    arguments.add_argument("--modes", nargs="+", default=["names", "examples"], choices=MODES)
    arguments.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments.add_argument("--test-rows", type=int, help="Only the first so many. By default all.")
    print_table(HEADINGS, measure(arguments.parse_args()))


if __name__ == "__main__":
    main()
