"""Another checkout's `tars adapt` on the labels' names, as the baseline for `open_corpora`."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import tars
from benchmarks.open_data import Corpus, judge
from tars_model.catalog.writing import write_catalog


def measure_release(release: Path, corpus: Corpus, folder: Path) -> dict[str, float]:
    """Learn from the training texts with seed 0, and judge the model on the test rows."""
    folder.mkdir(parents=True, exist_ok=True)
    write_catalog(corpus.catalog, folder / "labels.json")
    pq.write_table(corpus.train.select(["text"]), folder / "corpus.parquet")
    pq.write_table(pa.table({"id": np.arange(len(corpus.test)), "text": corpus.test["text"]}), folder / "test.parquet")
    shared = ["--labels", folder / "labels.json", "--runner", "local"]
    places = ["--output", folder / "model", "--storage", folder / "storage"]
    tars("adapt", folder / "corpus.parquet", *shared, *places, checkout=release)
    scoring = ["--model", folder / "model", "--output", folder / "scores", "--no-track"]
    tars("score", folder / "test.parquet", *shared, *scoring, checkout=release)
    return judge(pq.read_table(folder / "scores").sort_by("id"), corpus.test["label"].to_pylist())
