"""Whether time depends on the size of the catalog, and memory on the size of the corpus."""

import contextlib
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import parser, print_table, tars, tars_command
from benchmarks.paths import students
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL


def by_catalog(data: Path, scratch: Path) -> Iterator[list[object]]:
    for path, rows, flags in [
        ("dual", 5000, ["--model", DEFAULT_DUAL_MODEL]),
        ("shortlist of 5", 400, ["--shortlist", "5"]),
    ]:
        score = ["score", data / "banking77" / "train.parquet", "--output", scratch / "scores", "--overwrite", *flags]
        small, large = (
            1000
            / tars(*score, "--limit", rows, "--no-track", "--labels", data / name / "labels.csv")[
                "documents_per_second"
            ]
            for name in ("banking77", "google_product_taxonomy")
        )
        yield [path, f"{small:.2f}", f"{large:.2f}", f"{large / small:.2f}×"]


def memory_of(process: psutil.Process) -> int:
    """Proportional set sizes, so that pages which processes share count once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def watched_score(*arguments: object, runner: str = "ray") -> tuple[dict[str, Any], float, int]:
    """The result, the wall time, and the peak memory of all processes together."""
    began = time.perf_counter()
    peak = 0
    # On one runner whatever the size, or a small run and a large one would not be comparable.
    command = tars_command("score", *arguments, "--runner", runner)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        watched = psutil.Process(run.pid)
        while run.poll() is None:
            peak = max(peak, memory_of(watched))
            time.sleep(0.5)
        result = json.loads(run.communicate()[0])
    if run.returncode:
        raise SystemExit(result["error"])
    return result, time.perf_counter() - began, peak


def by_corpus(data: Path, student: list[object], runner: str, scratch: Path) -> Iterator[list[object]]:
    folder = data / "agnews"
    texts = pa.concat_tables(pq.read_table(folder / f"{split}.parquet") for split in ("train", "test"))["text"]
    smaller = 0
    for rows in (100_000, 1_000_000):
        corpus = scratch / f"{rows}.parquet"
        table = pa.table({"id": np.arange(rows), "text": texts.take(np.arange(rows) % len(texts))})
        pq.write_table(table, corpus, row_group_size=rows, use_dictionary=False)
        flags = ["--labels", folder / "labels.csv", "--output", scratch / f"{runner}-{rows}", *student]
        result, seconds, peak = watched_score(corpus, *flags, runner=runner)
        smaller = smaller or peak
        assert np.array_equal(pq.read_table(result["output"], columns=["id"])["id"], np.arange(rows))
        yield [
            runner,
            f"{rows:,}",
            f"{seconds:.0f}",
            f"{result['documents_per_second']:,.0f}",
            f"{peak / 1e6:,.0f}",
            f"{peak / smaller:.2f}×",
        ]


def main() -> None:
    arguments = parser(__doc__, work=True)
    arguments.add_argument("--static", help="A static student of AG News. With it, only the corpus's size is varied.")
    given = arguments.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not given.static:
            headings = ["Path", "ms a document, 77 labels", "5,595 labels", "Ratio"]
            print_table(headings, by_catalog(given.data, Path(scratch)))
        student = (
            ["--model", given.static] if given.static else students(given.data / "agnews", given.work)["static student"]
        )
        print_table(
            ["Runner", "Documents", "Wall seconds", "Documents/s", "Peak MB", "Ratio"],
            (row for runner in ("local", "ray") for row in by_corpus(given.data, student, runner, Path(scratch))),
        )


if __name__ == "__main__":
    main()
