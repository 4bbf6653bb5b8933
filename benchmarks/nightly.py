"""What a nightly job costs as it grows: in rows, labels and files, and after a catalog edit."""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import parser, print_table, tars, timed
from benchmarks.kills import WORDS, small_model
from benchmarks.scale import watched_score
from tars_model import Catalog

SMALL_ROWS = 50_000
FILE_ROWS = 5000
LABEL_ROWS = 1000
MANY_FILES = 10_000
Rows = Iterator[list[object]]


def write_corpus(folder: Path, rows: int, file_rows: int, words: int = 20) -> Path:
    folder.mkdir()
    generator = np.random.default_rng(0)
    for start in range(0, rows, file_rows):
        texts = [" ".join(row) for row in generator.choice(WORDS, (file_rows, words))]
        table = pa.table({"id": np.arange(start, start + file_rows), "text": texts})
        pq.write_table(table, folder / f"{start:09}.parquet", row_group_size=file_rows)
    return folder


def by_rows(given: argparse.Namespace, scratch: Path) -> Rows:
    """A tiny model, so that the pipeline's share is as large as it can be."""
    flags = ["--labels", "w1,w2", "--model", small_model(scratch / "model")]
    cases = [("10 files", SMALL_ROWS, FILE_ROWS), ("100 files", 10 * SMALL_ROWS, FILE_ROWS)]
    cases += [("one row group", rows, rows) for rows in (SMALL_ROWS, 10 * SMALL_ROWS)]
    tars("predict", "w1", *flags)  # the export is not part of any run
    for number, (shape, rows, file_rows) in enumerate(cases):
        corpus = write_corpus(scratch / f"corpus{number}", rows, file_rows)
        _, seconds, peak = watched_score(corpus, "--output", scratch / f"out{number}", "--no-track", *flags)
        if rows == SMALL_ROWS:
            base = seconds, peak
        ratios = f"{seconds / base[0]:.1f}×", f"{peak / base[1]:.2f}×"
        yield [f"{rows:,} in {shape}", f"{seconds:.0f}", ratios[0], f"{peak / 1e6:,.0f}", ratios[1]]


def by_labels(given: argparse.Namespace, scratch: Path) -> Rows:
    corpus = write_corpus(scratch / "corpus", LABEL_ROWS, LABEL_ROWS, words=10)
    base = 0
    flags = ["--model", small_model(scratch / "model"), "--labels"]
    tars("predict", "w1", *flags, "w1")  # the export is not part of any run
    for count in (10, 1000):
        labels = ",".join(f"{WORDS[number % 100]} {WORDS[number // 100]}" for number in range(count))
        _, _, peak = watched_score(corpus, "--output", scratch / str(count), "--no-track", *flags, labels)
        base = base or peak
        yield [f"{count:,}", f"{LABEL_ROWS * count:,}", f"{peak / 1e6:,.0f}", f"{peak / base:.2f}×"]


def by_reuse(given: argparse.Namespace, scratch: Path) -> Rows:
    for dataset, source, count, rows in [
        ("dbpedia14", "dbpedia14", 14, 100),
        ("trec6", "iab_content_taxonomy", 300, 20),
    ]:
        labels = Catalog.load(given.data / source / "labels.csv").records()[:count]
        score = [
            "score",
            given.data / dataset / "test.parquet",
            "--limit",
            rows,
            "--no-track",
            "--labels",
            scratch / "labels.parquet",
        ]
        pq.write_table(pa.Table.from_pylist(labels), scratch / "labels.parquet")
        first = tars(*score, "--output", scratch / dataset)
        pq.write_table(pa.Table.from_pylist([*labels, {"id": "added", "name": "history"}]), scratch / "labels.parquet")
        second = tars(*score, "--output", scratch / f"{dataset}-new", "--reuse", scratch / dataset)
        yield [count, rows, f"{first['pairs']:,}", f"{second['pairs']:,}"]


def by_files(given: argparse.Namespace, scratch: Path) -> Rows:
    """A file of one row is one unit, so the rate of documents is the rate of units."""
    corpus = write_corpus(scratch / "corpus", MANY_FILES, 1, words=3)
    score = [
        "score",
        corpus,
        "--labels",
        "w1",
        "--model",
        small_model(scratch / "model"),
        "--output",
        scratch / "out",
        "--no-track",
    ]
    seconds, first = timed(tars, *score)
    yield [f"The first, {MANY_FILES:,} units", f"{seconds:.1f}", f"{MANY_FILES / seconds:.0f}"]
    seconds, second = timed(tars, *score)
    assert (first["scored"], second["scored"]) == (MANY_FILES, 0)
    yield ["One with nothing new", f"{seconds:.1f}", ""]


TABLES: dict[str, tuple[list[str], Callable[[argparse.Namespace, Path], Rows]]] = {
    "rows": (["Documents", "Wall seconds", "Ratio", "Peak MB", "Ratio"], by_rows),
    "labels": (["Labels", "Pairs", "Peak MB", "Ratio"], by_labels),
    "reuse": (["Labels", "Documents", "Pairs at first", "Pairs for one more label"], by_reuse),
    "files": (["Night", "Wall seconds", "Units/s"], by_files),
}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--tables", nargs="+", default=list(TABLES), choices=list(TABLES))
    given = arguments.parse_args()
    for headings, measure in map(TABLES.__getitem__, given.tables):
        with tempfile.TemporaryDirectory() as scratch:
            print_table(headings, measure(given, Path(scratch)))


if __name__ == "__main__":
    main()
