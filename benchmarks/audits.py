"""Simulate many audits, with the true labels as the reader, and compare their intervals with the truth."""

import csv
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.stats import binom

import pipeline
from benchmarks.common import add_dtype, parser, print_table
from benchmarks.open_data import load_corpus
from pipeline.reports.audit.design import count_strata, draw, stratify
from pipeline.reports.audit.estimates import CheckedRows, Estimates, estimate
from pipeline.reports.audit.intervals import binomial_bounds
from pipeline.reports.audit.keys import Draw
from pipeline.reports.shares import Indicators
from pipeline.reports.stored import StoredOutput
from pipeline.storage.path import StoragePath
from tars_model import Catalog
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL

# Each data set, and whether some of its texts fit no label.
CORPORA = {
    "agnews": False,
    "trec6": False,
    "banking77": False,
    "stackoverflow": True,
    "clinc150": True,
    "airline_tweets": True,
}
MULTI_LABEL = "nlupp_banking"
CORPUS_ROWS = 4000
AUDITS = 1000
ROWS = 200
RARE = 0.02


def load(data: Path, dataset: str) -> tuple[Catalog, pa.Table, list[list[str]]]:
    """Return a catalog, random texts of the training split, and their true ids."""
    if dataset == MULTI_LABEL:
        catalog = Catalog.load(data / dataset / "labels.csv")
        table = pq.read_table(data / dataset / "train.parquet")
        true = table["labels"].to_pylist()
    else:
        catalog, table, _ = load_corpus(data, dataset, CORPORA[dataset])
        true = [[id_] if id_ in catalog.positions else [] for id_ in table["label"].to_pylist()]
    rows = np.random.default_rng(0).permutation(len(table))[:CORPUS_ROWS]
    return catalog, pa.table({"id": np.arange(len(rows)), "text": table["text"].take(rows)}), [true[at] for at in rows]


class Simulation:
    """An output and its true labels in memory, so that an audit needs no files."""

    def __init__(self, folder: Path, true: list[list[str]]) -> None:
        self.output = output = StoredOutput(StoragePath.of(folder))
        catalog = output.decider.catalog
        self.indicators = Indicators(catalog)
        parts = list(output)
        self.tagged = np.concatenate([self.indicators.of_tags(tags).toarray() > 0 for _, tags in parts])
        self.true = self.indicators.of_lists([[catalog.positions[id_] for id_ in ids] for ids in true])
        counts = self.tagged.sum(0)[: len(catalog)]
        self.parts = [stratify(tags, output.decider, counts, unit.file, unit.start) for unit, tags in parts]
        self.sizes = count_strata(self.parts, len(catalog))
        self.tag_shares = self.tagged.mean(0)

    def audit(self, seed: int) -> Estimates:
        """Draw an audit, check all of its rows, and return the estimates."""
        picks, chances = draw(self.parts, self.sizes, ROWS, seed)
        rows = CheckedRows(self.true[picks["row"]], self.tagged[picks["row"]], 1 / chances, self.tag_shares)
        return estimate(rows, self.indicators, self.output.decider)[0]


def through_a_sheet(folder: Path, corpus: pa.Table, true: list[list[str]]) -> Estimates:
    """Return the estimates of one audit that is drawn and read by `tars report`."""
    sheet = folder.with_suffix(".csv")
    pipeline.report(folder, review=sheet, pick="audit", review_rows=ROWS, inputs=corpus, overwrite=True)
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"true_label": "; ".join(true[int(row["id"])]) or "none"} for row in csv.DictReader(file)]
    with sheet.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    estimates = pipeline.report(folder, checked=sheet).estimates
    assert estimates
    return estimates


def as_array(estimates: Estimates) -> np.ndarray:
    """Return rows of value, low and high: for each label's share, for no label, and for the accuracy."""
    figures = [*estimates.shares.values(), estimates.none, estimates.accuracy]
    return np.array([[each.value, each.low, each.high] for each in figures])


def simple_rows(shares: np.ndarray, width: float, documents: int) -> float:
    """Return how many rows a simple random sample needs for this mean width, with the same kind of interval."""
    sizes = np.geomspace(ROWS / 2, documents - 1, 40).astype(int)
    widths = []
    for size in sizes:
        hits = np.arange(size + 1)
        low, high = binomial_bounds(hits / size, np.full(size + 1, size / (1 - size / documents)))
        widths.append(np.mean((high - low) @ binom.pmf(hits[:, None], size, shares)))
    return float(np.exp(np.interp(-np.log(width), -np.log(widths), np.log(sizes))))


def measure(data: Path, work: Path, dataset: str, dtype: str) -> list[object]:
    """Return a row of the table."""
    catalog, corpus, true = load(data, dataset)
    folder = work / f"audits-{dataset}"
    options = {"model": DEFAULT_DUAL_MODEL, "dtype": dtype, "runner": "local", "track": False}
    pipeline.score(corpus, catalog, folder, multi_label=dataset == MULTI_LABEL, **options)  # type: ignore[arg-type]
    simulation = Simulation(folder, true)
    own_seed = Draw.of(simulation.output, len(true), ROWS).seed
    # The simulation must be what the command does.
    assert np.allclose(as_array(simulation.audit(own_seed)), as_array(through_a_sheet(folder, corpus, true)))

    shares = simulation.true.mean(0)
    truth = np.append(shares, (simulation.true == simulation.tagged).all(1).mean())
    values, lows, highs = np.array([as_array(simulation.audit(seed)) for seed in range(AUDITS)]).transpose(2, 0, 1)
    coverage = 100 * ((lows <= truth) & (truth <= highs)).mean(0)
    widths = (highs - lows).mean(0)
    present = np.flatnonzero(shares)
    rare = present[shares[present] < RARE]
    errors = [100 * np.abs(found - shares)[..., present].mean() for found in (simulation.tag_shares, values[:, :-1])]
    return [
        f"`{dataset}`{', open' if CORPORA.get(dataset) else ''}",
        f"{100 * truth[-1]:.0f}",
        f"{coverage[-1]:.1f}",
        f"{coverage[present].mean():.1f} / {coverage[present].min():.1f}",
        f"{coverage[rare].mean():.1f} ({len(rare)})" if len(rare) else "",
        f"{100 * widths[-1]:.1f} / {100 * widths[present].mean():.1f}",
        f"{errors[0]:.2f} → {errors[1]:.2f}",
        " / ".join(f"{simple_rows(truth[at], widths[at].mean(), len(true)) / ROWS:.2f}×" for at in ([-1], present)),
    ]


def main() -> None:
    """Print a row for each data set."""
    arguments = parser(__doc__, work=True)
    add_dtype(arguments)
    given = arguments.parse_args()
    headings = ["Corpus", "Accuracy", "Accuracy covered", "Shares covered, mean / worst", "Rare shares (how many)"]
    headings += ["Width, accuracy / share", "Error of a share, raw → corrected", "Rows saved, accuracy / shares"]
    print_table(headings, (measure(given.data, given.work, name, given.dtype) for name in [*CORPORA, MULTI_LABEL]))


if __name__ == "__main__":
    main()
