"""Measure how the peak memory of `tars evaluate` grows with the number of labelled rows."""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import StaticEmbedding
from tokenizers import Tokenizer

from benchmarks.common import print_table, tars_command
from benchmarks.random_models import save_tokenizer

WORDS = [f"word{number}" for number in range(2000)]
LABELS = WORDS[:8]
WORDS_PER_TEXT = 20
ROW_GROUP = 50_000
# Runs a command, and prints its peak memory in KiB. A child's figure starts from its parent's, so the parent is small.
PEAK_OF = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def save_static_model(folder: Path) -> None:
    """Save a static model with random vectors, which scores a million texts in seconds."""
    save_tokenizer(folder, WORDS, 512)
    table = StaticEmbedding(Tokenizer.from_file(str(folder / "tokenizer.json")), embedding_dim=32)
    SentenceTransformer(modules=[table], device="cpu").save(str(folder / "model"))


def write_rows(file: Path, rows: int) -> None:
    """Write random texts, each with a random label and one of four sources."""
    generator = np.random.default_rng(0)
    texts = [" ".join(generator.choice(WORDS[:200], WORDS_PER_TEXT)) for _ in range(1000)]
    columns = {
        "text": [f"{texts[row % len(texts)]} {row}" for row in range(rows)],
        "label": generator.choice(LABELS, rows),
        "source": generator.choice(list("abcd"), rows),
    }
    pq.write_table(pa.table(columns), file, row_group_size=ROW_GROUP)


def peak_megabytes(work: Path, rows: int, flags: list[object]) -> float:
    """Return the peak memory of one evaluation, in a process of its own."""
    options = ["--labels", ",".join(LABELS), "--model", work / "model", *flags]
    command = tars_command("evaluate", work / f"{rows}.parquet", *options)
    printed, peak = subprocess.check_output([command[0], "-c", PEAK_OF, *command], text=True).splitlines()
    assert json.loads(printed)["documents"] == rows
    return int(peak) * 1024 / 1e6


def measure(work: Path, sizes: list[int]) -> Iterator[list[object]]:
    """Yield a row of the table for a plain evaluation, and one for an evaluation with groups and a page."""
    save_static_model(work)
    for rows in sizes:
        write_rows(work / f"{rows}.parquet", rows)
    cases: dict[str, list[object]] = {"plain": [], "--by, --report": ["--by", "source", "--report", work / "page.html"]}
    for name, flags in cases.items():
        small, large = (peak_megabytes(work, rows, flags) for rows in sizes)
        yield [name, f"{small:.0f}", f"{large:.0f}", f"{large / small:.2f}"]


def main() -> None:
    """Print the table. It needs Linux, and neither data nor a network."""
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--rows", type=int, nargs=2, default=[100_000, 1_000_000], help="The two sizes to compare.")
    sizes = arguments.parse_args().rows
    with tempfile.TemporaryDirectory() as work:
        print_table(["evaluate", *(f"MB at {rows:,} rows" for rows in sizes), "Ratio"], measure(Path(work), sizes))


if __name__ == "__main__":
    main()
