"""What `tars discover` finds: labels that are hidden from its catalog, and with no catalog, all labels."""

import csv
import subprocess
from argparse import Namespace
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

from benchmarks.common import parser, print_table, remembered
from benchmarks.open_data import CLOSED, NONE, OUT_OF_SCOPE, Corpus, load_corpus
from pipeline.commands.discover.grouping import Grouping
from pipeline.commands.discover.run import MOST_TEXT_CHARACTERS, DiscoverResult, discover_groups
from pipeline.settings.discovery import DiscoverSettings
from tars_model.tables.formulas import from_cell
from tars_model.texts import clean_texts

LEAST_PURITY = 0.7
WITHOUT_CATALOG = ["banking77", "clinc150", "stackoverflow"]
PEER_SIDE = Path(__file__).with_name("discovering_side.py")


def read_sheet_as_simulated(sheet_path: Path, corpus: Corpus) -> Path:
    """Return a copy of a CSV sheet in which each group has the commonest true label of its texts, or else `none`.

    The simulated reader changes no other cell.
    """
    true = {text.strip()[:MOST_TEXT_CHARACTERS].strip(): id_ for text, id_ in _labels_by_text(corpus, "label").items()}
    with sheet_path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        if texts := [from_cell(cell) for column, cell in row.items() if column.startswith("text_") and cell]:
            row["label"] = Counter(true[text] for text in texts).most_common(1)[0][0]
    corrected = sheet_path.with_stem(f"{sheet_path.stem}-corrected")
    with corrected.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0].keys())
        writer.writeheader()
        writer.writerows(rows)
    return corrected


def _labels_by_text(corpus: Corpus, column: str) -> dict[str, str]:
    """Map each training text, as a model reads it, to its value in a column."""
    texts = clean_texts(corpus.train["text"], raw_text=False)[0].to_pylist()
    return dict(zip(texts, corpus.train[column].to_pylist(), strict=True))


def _discover(given: Namespace, corpus: Corpus, name: str, **options: Any) -> tuple[DiscoverResult, Grouping]:
    places = {"output": given.work / f"{name}.csv", "storage": given.work / "storage", "overwrite": True}
    texts = corpus.train.select(["text"])
    return discover_groups(DiscoverSettings.gather(inputs=texts, runner="local", **places, **options))


def hidden_labels(given: Namespace, dataset: str, seed: int) -> dict[str, float]:
    """Count the hidden labels that fill most of a new group, and the new groups that are mostly of the catalog's."""
    corpus = load_corpus(given.data, dataset, is_open=True)
    result, grouping = _discover(given, corpus, f"hidden-{dataset}-{seed}", labels=corpus.catalog, seed=seed)
    original = _labels_by_text(corpus, "original")
    hidden = set(original.values()) - {*corpus.catalog.ids, OUT_OF_SCOPE}
    found = set()
    new = needless = 0
    for named, group in zip(result.groups, grouping.groups, strict=True):
        if named.status == "new":
            counts = Counter(original[grouping.texts[row]] for row in group.rows)
            found |= {id_ for id_ in hidden if counts[id_] >= LEAST_PURITY * counts.total()}
            new += 1
            needless += 2 * sum(counts[id_] for id_ in corpus.catalog.ids) > counts.total()
    return {"groups": len(result.groups), "hidden": len(hidden), "found": len(found), "new": new, "needless": needless}


def without_catalog(given: Namespace, dataset: str, seed: int) -> dict[str, list[float]]:
    """Return the accuracy and NMI of both, on the sample's texts, with the same vectors and number of groups."""
    corpus = load_corpus(given.data, dataset, is_open=False)
    name = f"alone-{dataset}-{seed}"
    _, grouping = _discover(given, corpus, name, groups=len(corpus.catalog), seed=seed)
    true = list(map(_labels_by_text(corpus, "label").get, grouping.texts))
    assert NONE not in true
    groups_N = np.zeros(len(true), int)
    for number, group in enumerate(grouping.groups):
        groups_N[group.rows] = number
    figures = {"discover": _agreement(true, groups_N)}
    if given.peer_python:
        place = given.work / name
        np.savez(f"{place}.npz", texts=np.array(grouping.texts), vectors=grouping.vectors_ND)
        subprocess.run([given.peer_python, "-P", PEER_SIDE, place, str(len(corpus.catalog)), str(seed)], check=True)
        figures["BERTopic"] = _agreement(true, np.load(f"{place}.npy"))
    return figures


def _agreement(true: list[Any], groups_N: np.ndarray) -> list[float]:
    """Return the accuracy when groups and labels are matched one to one, and the normalised mutual information."""
    counts_CK = contingency_matrix(true, groups_N)
    accuracy = counts_CK[linear_sum_assignment(counts_CK, maximize=True)].sum() / len(true)
    return [100 * float(accuracy), 100 * float(normalized_mutual_info_score(true, groups_N))]


def main() -> None:
    arguments = parser(__doc__, work=True)
    arguments.add_argument("--peer-python", type=Path, help="The Python of an environment that has bertopic.")
    arguments.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments.add_argument("--datasets", nargs="+", default=CLOSED)
    arguments.add_argument("--tables", nargs="+", choices=["hidden", "alone"], default=["hidden", "alone"])
    given = arguments.parse_args()

    def means(measure: Any, dataset: str, key: str) -> dict[str, Any]:
        files = {seed: given.work / f"{key}-{dataset}-{seed}.json" for seed in given.seeds}
        runs = [remembered(file, partial(measure, given, dataset, seed)) for seed, file in files.items()]
        return {name: np.mean([run[name] for run in runs], axis=0) for name in runs[0]}

    if "hidden" in given.tables:
        counts = {dataset: means(hidden_labels, dataset, "hidden") for dataset in given.datasets}
        counts["all"] = {name: sum(own[name] for own in counts.values()) for name in counts[given.datasets[0]]}
        headings = ["Dataset", "Groups", "Hidden labels", "Found", "New groups", "Of those, mostly known texts"]
        print_table(headings, ([name, *(f"{n:.3g}" for n in own.values())] for name, own in counts.items()))
    if "alone" in given.tables:
        key = "with-peer" if given.peer_python else "alone"
        figures = ((name, means(without_catalog, name, key)) for name in WITHOUT_CATALOG if name in given.datasets)
        rows = ([name, *(f"{x:.1f}" for pair in own.values() for x in pair)] for name, own in figures)
        print_table(["Dataset", "Accuracy", "NMI", *["BERTopic's accuracy", "Its NMI"] * bool(given.peer_python)], rows)


if __name__ == "__main__":
    main()
