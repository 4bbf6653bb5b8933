"""Corpora in which some texts fit no label, and how well a scoring run's rows do on them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tars_model import Catalog

CLOSED = ["agnews", "dbpedia14", "stackoverflow", "banking77", "clinc150"]
# The last two are open as they are. The others are made so by hiding the second label, the sixth, and so on.
OPEN = [*CLOSED, "airline_tweets", "curekart"]
OUT_OF_SCOPE = "oos"
NONE = "none"
TEST_ROWS = 2000
BINS = 10


class Corpus(NamedTuple):
    """A corpus has a catalog and two tables of `text`, `label` and `original`. A label that is hidden is `none`."""

    catalog: Catalog
    train: pa.Table
    test: pa.Table


def load_corpus(data: Path, dataset: str, is_open: bool) -> Corpus:
    """Return a data set with its whole catalog and only the rows that have a label, or else as an open corpus."""
    catalog = Catalog.load(data / dataset / "labels.csv").without([OUT_OF_SCOPE])
    if is_open and dataset in CLOSED:
        catalog = catalog.without(catalog.ids[1::4])

    def read(split: str) -> pa.Table:
        table = pq.read_table(data / dataset / f"{split}.parquet", columns=["text", "label"])
        labels = [id_ if id_ in catalog.positions else NONE for id_ in table["label"].to_pylist()]
        table = pa.table({"text": table["text"], "label": labels, "original": table["label"]})
        return table if is_open else table.filter(np.array(labels) != NONE)

    # Curekart's training split is a chat bot's own examples, so its live queries are both the corpus and the test.
    return Corpus(catalog, read("test" if dataset == "curekart" else "train"), read("test").slice(0, TEST_ROWS))


def judge(rows: pa.Table, true: Sequence[str], catch_all: str | None = None) -> dict[str, float]:
    """Return the accuracy of a run's rows, and the calibration error and Brier score of each row's best score."""
    true_N = np.array(true)
    chosen_N = np.array([NONE if id_ in (None, catch_all) else id_ for id_ in rows["label"].to_pylist()])
    best = [scores[0] if scores else {"label": NONE, "score": 0} for scores in rows["scores"].to_pylist()]
    scores_N = np.array([each["score"] for each in best])
    is_right_N = np.array([NONE if each["label"] == catch_all else each["label"] for each in best]) == true_N
    bins_N = np.minimum(scores_N * BINS, BINS - 1).astype(int)
    return {
        "accuracy": 100 * float(np.mean(chosen_N == true_N)),
        "calibration_error": float(np.abs(np.bincount(bins_N, scores_N - is_right_N)).sum() / len(true_N)),
        "brier": float(np.mean((scores_N - is_right_N) ** 2)),
    }
