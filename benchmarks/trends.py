"""Measure the time and the peak memory of `tars report --by`, against a plain report of the same output."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.common import print_table, tars, tars_command
from benchmarks.growth import LABELS, ROW_GROUP, WORDS, save_static_model

SIZES = (100_000, 1_000_000)
COLUMNS = ("time", "iso_text", "us_text", "source")
REPEATS = 2
# Runs a command, and prints its CPU seconds and its peak memory in KiB. A child's peak starts from its parent's.
COST_OF = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
    "used = resource.getrusage(resource.RUSAGE_CHILDREN); print(used.ru_utime + used.ru_stime, used.ru_maxrss)"
)


def score_rows(work: Path, rows: int) -> Path:
    """Score random texts that have a time within two years, in three spellings, and one of 50 sources."""
    generator = np.random.default_rng(0)
    texts = pa.array([" ".join(generator.choice(WORDS[:200], 5)) for _ in range(5000)])
    times = pa.array(np.datetime64("2025-01-01", "s") + generator.integers(730 * 86_400, size=rows))
    columns = {
        "text": texts.take(generator.integers(len(texts), size=rows)),
        "time": times,
        "iso_text": times.cast(pa.string()),
        "us_text": pc.strftime(times, "%m/%d/%Y %I:%M:%S %p"),
        "source": generator.choice(WORDS[:50], rows),
    }
    pq.write_table(pa.table(columns), work / f"{rows}.parquet", row_group_size=ROW_GROUP)
    options = ["--labels", ",".join(LABELS), "--model", work / "model", "--keep", ",".join(COLUMNS), "--no-track"]
    tars("score", work / f"{rows}.parquet", *options, "--runner", "local", "--output", work / str(rows))
    return work / str(rows)


def cost(output: Path, flags: list[str]) -> np.ndarray:
    """Return the CPU seconds and the peak megabytes of a report, in a process of its own."""
    command = tars_command("report", output, "--output", output.with_suffix(".html"), *flags)
    seconds, peak = subprocess.check_output([sys.executable, "-c", COST_OF, *command]).split()
    return np.array([float(seconds), int(peak) * 1024 / 1e6])


def measure(work: Path) -> Iterator[list[object]]:
    """Yield a row of the table for a plain report, and one for each column."""
    save_static_model(work)
    small, large = (score_rows(work, rows) for rows in SIZES)
    plain_seconds = 0
    for flags in [[], *(["--by", column] for column in COLUMNS)]:
        _, small_peak = cost(small, flags)
        seconds, peak = np.min([cost(large, flags) for _ in range(REPEATS)], axis=0)
        plain_seconds = plain_seconds or seconds
        yield [
            " ".join(flags) or "plain",
            f"{seconds:.1f}",
            f"{seconds / plain_seconds:.2f}×",
            f"{small_peak:.0f}",
            f"{peak:.0f}",
        ]


def main() -> None:
    """Print the table. It needs Linux, and neither data nor a network."""
    with tempfile.TemporaryDirectory() as work:
        peaks = [f"MB at {rows:,} rows" for rows in SIZES]
        print_table(["report", f"CPU seconds at {SIZES[1]:,} rows", "Against plain", *peaks], measure(Path(work)))


if __name__ == "__main__":
    main()
