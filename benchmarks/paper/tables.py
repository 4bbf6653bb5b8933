"""Finished cells as Markdown tables beside the paper's figures, as a CSV file, and as a plot."""

from pathlib import Path

import pandas as pd

from benchmarks.common import print_table
from benchmarks.paper.corpora import TITLES
from benchmarks.paper.experiments import CROSS_DOMAIN, IN_DOMAIN, METHODS, NEW_CLASS, RETENTION_ORDER
from benchmarks.paper.runner import Study

# Halder, Akbik, Krapac and Vollgraf, COLING 2020: TARS at k=0, then BERT, BERT ft and TARS at k=2 and at k=8.
_PAPER_COLUMNS = [("TARS", 0), *((method, k) for k in (2, 8) for method in ("BERT", "BERT ft", "TARS"))]
_PAPER_ROWS = {
    ("yelp_full", "amazon_full"): [51.8, 24.6, 36.4, 52.7, 25.4, 45.0, 49.9],
    ("amazon_full", "yelp_full"): [50.6, 22.6, 33.7, 52.2, 31.9, 46.5, 53.3],
    ("dbpedia14", "agnews"): [52.4, 56.0, 69.8, 74.3, 78.3, 80.1, 81.0],
    ("agnews", "dbpedia14"): [51.2, 76.4, 66.0, 81.7, 96.5, 93.5, 94.8],
    ("trec6", "trec50"): [53.4, 29.1, 74.5, 82.0, 64.4, 81.6, 86.2],
    ("dbpedia14", "trec6"): [43.0, 36.9, 32.8, 62.9, 56.4, 57.2, 61.9],
    ("amazon_full", "agnews"): [28.0, 59.6, 37.1, 49.5, 80.5, 57.4, 79.2],
}
_PAPER_NEW_CLASS = {("TARS", 0): 60, ("TARS", 1): 72, ("TARS", 2): 85, ("BERT ft", 1): 40, ("BERT ft", 2): 73}


def figures(study: Study) -> pd.DataFrame:
    """A row for each finished cell. `percent` is accuracy, or for the new class its F1."""
    rows = []
    for cell in study.cells:
        if result := study.result(cell.history):
            test = next(test for test in result["tests"] if (test["dataset"], test["rows"]) == cell.test)
            share = test["f1"][NEW_CLASS] if cell.experiment == "new-class" else test["accuracy"]
            rows.append([*cell[:4], cell.test.dataset, cell.history.seed, round(100 * share, 1)])
    return pd.DataFrame(rows, columns=["experiment", "source", "method", "step", "target", "seed", "percent"])


def _shown(ours: float | None, paper: float | None = None) -> str:
    return ("" if ours is None or pd.isna(ours) else f"{ours:.1f}") + ("" if paper is None else f" ({paper:.1f})")


def print_transfer(cells: pd.DataFrame) -> None:
    ours = cells.groupby(["source", "target", "method", "step"])["percent"].mean().to_dict()
    paper = {
        (*pair, *column): figure
        for pair, row in _PAPER_ROWS.items()
        for column, figure in zip(_PAPER_COLUMNS, row, strict=True)
    }
    groups = [(f"{TITLES[pair[0]]} → {TITLES[pair[1]]}", [pair]) for pair in IN_DOMAIN + CROSS_DOMAIN]
    groups.insert(len(IN_DOMAIN), ("Mean of these five", IN_DOMAIN))

    def mean(known: dict, pairs: list[tuple[str, str]], method: str, k: int) -> float | None:
        values = [known.get((*pair, method, k)) for pair in pairs]
        return None if None in values else float(pd.Series(values).mean())

    for k in sorted(set(cells["step"])):
        methods = [method for method, (architecture, _) in METHODS.items() if k or architecture != "softmax"]
        rows = (
            [title, *(_shown(mean(ours, pairs, method, k), mean(paper, pairs, method, k)) for method in methods)]
            for title, pairs in groups
        )
        print_table([f"k = {k}", *methods], rows)


def print_new_class(cells: pd.DataFrame) -> None:
    ours = cells.groupby(["method", "step"])["percent"].mean().to_dict()
    rows = (
        [k, *(_shown(ours.get((method, k)), _PAPER_NEW_CLASS.get((method, k))) for method in METHODS)]
        for k in sorted(set(cells["step"]))
    )
    print_table(["Examples a class", *METHODS], rows)


def print_retention(cells: pd.DataFrame) -> None:
    means = cells.pivot_table("percent", ["step", "source"], "method")
    rows = ([f"{step}. {TITLES[source]}", *map(_shown, row)] for (step, source), row in means.iterrows())
    print_table(["After stage", *means.columns], rows)


def plot_retention(cells: pd.DataFrame, file: Path) -> None:
    from matplotlib.figure import Figure

    methods = list(dict.fromkeys(cells["method"]))
    figure = Figure(figsize=(5 * len(methods), 4), layout="constrained")
    for method, axes in zip(methods, figure.subplots(1, len(methods), sharey=True, squeeze=False)[0], strict=True):
        own = cells[cells["method"] == method]
        lines = own.pivot_table("percent", "step", "target")
        stages = own.groupby("step")["source"].first()
        for name in RETENTION_ORDER:
            axes.plot(lines[name], marker="o", markevery=list(stages == name), linewidth=1.2, label=TITLES[name])
        axes.plot(lines.mean(axis=1), color="black", linewidth=3, label="Mean")
        axes.set_xticks(stages.index, [TITLES[name] for name in stages], rotation=45, ha="right")
        axes.set(title=method, xlabel="Just trained on", ylim=(0, 100))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("Test accuracy, %")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(file, dpi=100)


def present(study: Study) -> None:
    cells = figures(study)
    cells.to_csv(study.work / "results.csv", index=False)
    printers = {"transfer": print_transfer, "new-class": print_new_class, "retention": print_retention}
    for experiment, own in cells.groupby("experiment", sort=False):
        printers[str(experiment)](own)
        if experiment == "retention":
            plot_retention(own, study.work / "retention.png")
    results = [result for history in study.tests if (result := study.result(history))]
    hours = sum(result["cpu_seconds"] for result in results) / 3600
    print(
        f"\nThe paper's figures are in brackets. {len(results)} of {len(study.tests)} models, {hours:.1f} core hours."
    )
