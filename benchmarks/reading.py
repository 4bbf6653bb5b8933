"""Measures counting and reading large CSV and JSON Lines files, against another checkout."""

import csv
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import cycle, product
from pathlib import Path
from typing import Any

from benchmarks.common import load_test, parser, print_table
from benchmarks.services import CHECKOUT

HEADINGS = ["File", "Rows", "CPU seconds", "Release", "Faster by", "Peak MB", "Release"]


def write_corpus(path: Path, texts: list[str], size: int) -> None:
    """Write about `size` bytes of CSV or JSON Lines, repeating the texts."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["id", "text", "day"])
        if path.suffix == ".csv":
            writer.writeheader()
        written = 0
        for number, text in enumerate(cycle(texts)):
            row = {"id": f"doc-{number}", "text": text, "day": "2026-01-31"}
            written += writer.writerow(row) if path.suffix == ".csv" else file.write(json.dumps(row) + "\n")
            if written >= size:
                return


def read_with(checkout: Path, corpus: Path) -> dict[str, Any]:
    """Read the corpus in a new process with that checkout's code, and return its figures."""
    command = [sys.executable, "-P", str(CHECKOUT / "benchmarks" / "reading_side.py"), str(corpus)]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(checkout.absolute())}))


def measure(texts: list[str], release: Path, megabytes: list[int], scratch: Path) -> Iterator[list[object]]:
    """Yield a row of figures for each format and size."""
    for suffix, size in product([".csv", ".jsonl"], megabytes):
        corpus = scratch / f"corpus{suffix}"
        write_corpus(corpus, texts, size * 10**6)
        ours = read_with(CHECKOUT, corpus)
        theirs = read_with(release, corpus)
        if ours["checksum"] != theirs["checksum"]:
            raise SystemExit(f"The two read different rows from {corpus}.")
        yield [
            f"{size:,} MB of {suffix}",
            f"{ours['rows']:,}",
            f"{ours['seconds']:.1f}",
            f"{theirs['seconds']:.1f}",
            f"{theirs['seconds'] / ours['seconds']:.1f}×",
            f"{ours['peak_bytes'] / 1e6:.0f}",
            f"{theirs['peak_bytes'] / 1e6:.0f}",
        ]


def main() -> None:
    """Print the table."""
    arguments = parser(__doc__)
    arguments.add_argument("--release", type=Path, required=True, help="A checkout of the release to compare with.")
    arguments.add_argument("--dataset", default="agnews")
    arguments.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    given = arguments.parse_args()
    texts = load_test(given.data, given.dataset)[0]["text"].to_pylist()
    with tempfile.TemporaryDirectory() as scratch:
        print_table(HEADINGS, measure(texts, given.release, given.megabytes, Path(scratch)))


if __name__ == "__main__":
    main()
