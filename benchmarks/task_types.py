"""`tars adapt` on tasks with several labels, on scales, and on two tasks in one run."""

import shutil
import statistics
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import pipeline
from benchmarks.common import learn, load_test, numbered, parser, print_table, remembered
from tars_model import Catalog, Label

MULTI = ["nlupp_banking", "reuters20", "goemotions"]
SCALES = ["sst5", "amazon_full"]
MULTI_ROWS = 100
ROWS_A_GRADE = 8
SENTIMENT = [
    Label(id_, f"{id_} sentiment", task="sentiment", task_type="scale") for id_ in ("negative", "neutral", "positive")
]
Figures = dict[str, Any]


def typed(catalog: Catalog, task_type: Any) -> Catalog:
    """Return the catalog as one task of this type."""
    return Catalog(replace(label, task_type=task_type) for label in catalog)


def tagged(given: Namespace, train: pa.Table, test: pa.Table, catalog: Catalog, **options: Any) -> tuple[pa.Table, Any]:
    """Learn from the training texts, and return the test texts' rows with the result of learning."""
    folder = given.work / "run"
    shutil.rmtree(folder, ignore_errors=True)
    learnt = learn(train, catalog, folder / "model", options.pop("storage", given.work / "storage"), **options)
    scoring = {"model": learnt.output, "vectors": given.work / "vectors", "runner": "local", "track": False}
    pipeline.score(numbered(test), catalog, folder / "scores", **scoring)
    return pq.read_table(folder / "scores").sort_by("id"), learnt


def grade_figures(rows: pa.Table, test: pa.Table, catalog: Catalog) -> Figures:
    """Return the accuracy and the mean error in grades. A row with no grade counts as the middle one."""
    chosen, true = (pc.index_in(table["label"], pa.array(catalog.ids)) for table in (rows, test))
    errors = np.abs(chosen.fill_null(len(catalog) // 2).to_numpy() - true.to_numpy())
    return {"figure": 100 * float(np.mean(errors == 0)), "error": float(errors.mean())}


def measure_once(given: Namespace, dataset: str, is_labelled: bool, seed: int) -> Figures:
    """Return the micro F1 of a task with several labels, or a scale's figures."""
    test, catalog = load_test(given.data, dataset, given.test_rows)
    train = pq.read_table(given.data / dataset / "train.parquet")
    shuffled = train.take(np.random.default_rng(seed).permutation(len(train))).drop_columns("id")
    catalog = typed(catalog, "multi" if dataset in MULTI else "scale")
    options: dict[str, Any] = {"seed": seed}
    if is_labelled and dataset in MULTI:
        options["examples"] = shuffled[:MULTI_ROWS]
    elif is_labelled:
        by_grade = (shuffled.filter(pc.field("label") == id_)[:ROWS_A_GRADE] for id_ in catalog.ids)
        options["examples"] = pa.concat_tables(by_grade)
    rows, _ = tagged(given, train, test, catalog, **options)
    if dataset in SCALES:
        return grade_figures(rows, test, catalog)
    pairs = list(zip(map(set, rows["labels"].to_pylist()), map(set, test["labels"].to_pylist()), strict=True))
    return {"figure": 200 * sum(len(ours & true) for ours, true in pairs) / sum(len(a) + len(b) for a, b in pairs)}


def thinned(table: pa.Table, catalog: Catalog) -> pa.Table:
    """Return rows of which the second grade has half."""
    common = table.filter(pc.field("label") == catalog.ids[1])
    return pa.concat_tables([common, table.filter(pc.field("label") != catalog.ids[1])[: len(common)]])


def measure_thinned(given: Namespace, seed: int) -> Figures:
    """Return the mean error on thinned SST-5 as a scale, as unrelated labels, and of always answering the median."""
    test, catalog = load_test(given.data, "sst5")
    train, test = thinned(pq.read_table(given.data / "sst5/train.parquet"), catalog), thinned(test, catalog)
    figures = {}
    for task_type in ("scale", "single"):
        rows, _ = tagged(given, train, test, typed(catalog, task_type), seed=seed)
        figures[task_type] = grade_figures(rows, test, catalog)["error"]
    grades = pc.index_in(test["label"], pa.array(catalog.ids)).to_numpy()
    return figures | {"median": float(np.abs(grades - np.median(grades)).mean())}


def measure_together(given: Namespace, seed: int) -> Figures:
    """Return the accuracy on airline tweets' reason and sentiment, and the seconds to learn, apart and together."""
    test, reasons = load_test(given.data, "airline_tweets", given.test_rows)
    train = pq.read_table(given.data / "airline_tweets/train.parquet")
    tasks = {"reason": [replace(label, task="reason") for label in reasons], "sentiment": SENTIMENT}
    true = {"reason": test["label"].to_pylist(), "sentiment": test["sentiment"].to_pylist()}
    figures = {}
    for name, own in {"reason": ["reason"], "sentiment": ["sentiment"], "both": list(tasks)}.items():
        catalog = Catalog(label for task in own for label in tasks[task])
        # A storage of its own, or a later run would find an earlier one's vectors.
        rows, learnt = tagged(given, train, test, catalog, seed=seed, storage=given.work / "run/storage")
        figures[f"{name}: seconds"] = learnt.seconds
        for task in own:
            is_right = [
                ours == theirs for ours, theirs in zip(rows[f"label_{task}"].to_pylist(), true[task], strict=True)
            ]
            figures[f"{name}: {task}"] = 100 * statistics.mean(is_right)
    return figures


def means(given: Namespace, name: str, measure: Any) -> Figures:
    """Return the mean of each figure over the seeds. Each run is kept under `--work`."""
    runs = [remembered(given.work / f"{name}-{seed}.json", partial(measure, seed)) for seed in given.seeds]
    return {key: statistics.mean(run[key] for run in runs) for key in runs[0]}


def main_rows(given: Namespace) -> Iterator[list[str]]:
    """Yield a row for each data set."""
    for dataset in given.datasets:
        cells = []
        for is_labelled in (False, True):
            own = means(given, f"{dataset}-{is_labelled}", partial(measure_once, given, dataset, is_labelled))
            cells.append(f"{own['figure']:.1f}" + (f" ({own['error']:.2f})" if "error" in own else ""))
        yield [dataset, *cells]


def main() -> None:
    """Print the tables."""
    arguments = parser(__doc__, work=True)
    arguments.add_argument("--datasets", nargs="*", default=MULTI + SCALES, choices=MULTI + SCALES)
    arguments.add_argument("--also", nargs="*", default=["thinned", "together"], choices=["thinned", "together"])
    arguments.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments.add_argument("--test-rows", type=int, default=1500)
    given = arguments.parse_args()
    print_table(["Dataset", "No labels", "Labelled"], main_rows(given))
    for name in given.also:
        figures = means(given, name, partial({"thinned": measure_thinned, "together": measure_together}[name], given))
        print_table(list(figures), [[f"{value:.2f}" for value in figures.values()]])


if __name__ == "__main__":
    main()
