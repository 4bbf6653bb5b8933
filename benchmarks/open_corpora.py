"""`tars adapt` on corpora where some texts fit no label, against another checkout that forces a label on each."""

import shutil
import statistics
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import pipeline
from benchmarks.common import learn, numbered, parser, print_table, remembered, tars
from benchmarks.discovering import read_sheet_as_simulated
from benchmarks.open_data import CLOSED, NONE, OPEN, Corpus, judge, load_corpus
from tars_model import Catalog, Label
from tars_model.catalog.writing import write_catalog

LABELLED_ROWS = 200
CORRECTIONS = 50
LARGEST_SHARE = 0.7
CATCH_ALL = "other"
# The data sets of each mode. "closed" has the whole catalog, and "skewed" one label on most rows and one on none.
MODES = {
    "names": OPEN,
    "closed": CLOSED,
    "other": OPEN,
    "labelled": OPEN,
    "sheet": OPEN,
    "corrections": OPEN,
    "skewed": CLOSED[:3],
}
Figures = dict[str, Any]


def measure_release(given: Namespace, corpus: Corpus, folder: Path) -> Figures:
    """Have the other checkout learn from the training texts with seed 0, and judge its model on the test rows."""
    folder.mkdir(parents=True, exist_ok=True)
    write_catalog(corpus.catalog, folder / "labels.json")
    pq.write_table(corpus.train.select(["text"]), folder / "corpus.parquet")
    pq.write_table(numbered(corpus.test), folder / "test.parquet")
    shared = ["--labels", folder / "labels.json", "--runner", "local"]
    places = ["--output", folder / "model", "--storage", folder / "storage"]
    tars("adapt", folder / "corpus.parquet", *shared, *places, checkout=given.release)
    scoring = ["--model", folder / "model", "--output", folder / "scores", "--no-track"]
    tars("score", folder / "test.parquet", *shared, *scoring, checkout=given.release)
    return judge(pq.read_table(folder / "scores").sort_by("id"), corpus.test["label"].to_pylist())


def skewed(table: pa.Table, catalog: Catalog) -> pa.Table:
    """Return rows of which the first label has most, and the second none."""
    largest = table.filter(pc.field("label") == catalog.ids[0])
    others = table.filter(~pc.field("label").isin(catalog.ids[:2]))
    return pa.concat_tables([largest, others[: round(len(largest) * (1 / LARGEST_SHARE - 1))]])


def corrected_sheet(given: Namespace, corpus: Corpus, folder: Path, seed: int) -> Path:
    """Return the groups sheet, as a simulated reader corrects it."""
    options = {"seed": seed, "runner": "local", "storage": given.work / "storage"}
    pipeline.discover(corpus.train.select(["text"]), labels=corpus.catalog, output=folder / "groups.csv", **options)
    return read_sheet_as_simulated(folder / "groups.csv", corpus)


def measure_once(given: Namespace, dataset: str, mode: str, seed: int) -> Figures:
    """Learn in one mode, and judge the test rows that the model was not shown."""
    corpus = load_corpus(given.data, dataset, is_open=mode not in ("closed", "skewed"))
    catalog, train, test = corpus
    folder = given.work / f"{dataset}-{mode}-{seed}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    generator = np.random.default_rng(seed)
    examples = train[:0]
    if mode == "other":
        catalog = Catalog([*catalog, Label(CATCH_ALL)])
    elif mode == "skewed":
        train, test = skewed(train, catalog), skewed(test, catalog)
    elif mode == "sheet":
        catalog = Catalog.load(corrected_sheet(given, corpus, folder, seed))
    elif mode == "labelled":
        examples = train.take(generator.choice(len(train), LABELLED_ROWS, replace=False))
    elif mode == "corrections":
        figures_of(given, dataset, "names", seed)
        before = pq.read_table(given.work / f"{dataset}-names-{seed}/scores").sort_by("id")
        is_wrong = before["label"].fill_null(NONE).to_numpy() != test["label"].to_numpy()
        examples = test.take(generator.choice(np.flatnonzero(is_wrong), CORRECTIONS, replace=False))
    options = {"examples": examples.select(["text", "label"]), "none_label": NONE} if len(examples) else {}

    learnt = learn(train, catalog, folder / "model", given.work / "storage", seed=seed, **options)
    scoring = {"model": learnt.output, "vectors": given.work / "vectors", "runner": "local", "track": False}
    pipeline.score(numbered(test), Catalog.from_records(catalog.records()), folder / "scores", **scoring)
    shutil.rmtree(folder / "model")
    is_new = ~np.isin(test["text"].to_numpy(), examples["text"].to_numpy())
    rows = pq.read_table(folder / "scores").sort_by("id").filter(is_new)
    true = test["label"].filter(is_new).to_pylist()
    figures: Figures = judge(rows, true, CATCH_ALL if mode == "other" else None)
    if mode == "corrections":
        figures["gain"] = figures["accuracy"] - judge(before.filter(is_new), true)["accuracy"]
    if mode == "skewed":
        figures["absent"] = 100 * rows["label"].to_pylist().count(catalog.ids[1]) / len(rows)
    return figures | {"steps": learnt.step_seconds}


def figures_of(given: Namespace, dataset: str, mode: str, seed: int) -> Figures:
    """Return one run's figures, which are kept under `--work`."""
    file = given.work / f"{dataset}-{mode}-{seed}.json"
    return remembered(file, partial(measure_once, given, dataset, mode, seed))


def row_of(name: str, datasets: list[str], runs: list[list[Figures]]) -> list[str]:
    """Return a row of the table, from each data set's runs."""
    key = next(key for key in ("gain", "absent", "accuracy") if key in runs[0][0])
    means = {dataset: statistics.mean(run[key] for run in own) for dataset, own in zip(datasets, runs, strict=True)}
    cells = [f"{means[dataset]:.1f}" if dataset in means else "" for dataset in OPEN]
    errors = [statistics.mean(run[name] for own in runs for run in own) for name in ("calibration_error", "brier")]
    return [f"{name}: {key}", *cells, f"{statistics.mean(means.values()):.1f}", *(f"{error:.3f}" for error in errors)]


def measure(given: Namespace) -> Iterator[list[str]]:
    """Yield a row for each mode, and then the other checkout's."""
    for mode in given.modes:
        if datasets := [dataset for dataset in MODES[mode] if dataset in given.datasets]:
            runs = [[figures_of(given, dataset, mode, seed) for seed in given.seeds] for dataset in datasets]
            yield row_of(mode, datasets, runs)
    for name, datasets in {"open": OPEN, "closed": CLOSED}.items() if given.release else ():
        runs = []
        for dataset in datasets:
            folder = given.work / f"{dataset}-{name}-release"
            once = partial(measure_release, given, load_corpus(given.data, dataset, name == "open"), folder)
            runs.append([remembered(folder.with_suffix(".json"), once)])
        yield row_of(f"release, {name}", datasets, runs)


def main() -> None:
    """Print the table."""
    arguments = parser(__doc__, work=True)
    arguments.add_argument("--release", type=Path, help="The checkout to compare with.")
    arguments.add_argument("--modes", nargs="+", default=list(MODES), choices=list(MODES))
    arguments.add_argument("--datasets", nargs="+", default=OPEN, choices=OPEN)
    arguments.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    print_table(["Given", *OPEN, "Mean", "Calibration error", "Brier score"], measure(arguments.parse_args()))


if __name__ == "__main__":
    main()
