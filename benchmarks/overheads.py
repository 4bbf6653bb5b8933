"""The costs beside the model: starting, small files, a new catalog on stored vectors, and feeding a GPU."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import load_test, parser, print_table, tars, tars_command, timed
from benchmarks.kills import small_model
from benchmarks.services import CHECKOUT
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, DEFAULT_PAIR_MODEL

SMALL_FILES = 10_000
STORED_VECTORS = 100_000
Row = list[object]


def _in(checkout: Path, command: list[str]) -> str:
    variables = os.environ | {"PYTHONPATH": str(checkout)}
    return subprocess.run(command, cwd=checkout, env=variables, capture_output=True, text=True, check=True).stdout


def _against_release(name: str, given: Namespace, arguments: list[object], rounds: int) -> Row:
    """The median of wall times, taken in turns."""
    seconds: dict[Path, list[float]] = {given.release: [], CHECKOUT: []}
    for _ in range(rounds):
        for checkout, taken in seconds.items():
            with tempfile.TemporaryDirectory() as output:
                taken.append(timed(_in, checkout, tars_command("score", *arguments, "--output", output))[0])
    before, now = map(statistics.median, seconds.values())
    return [name, f"{now:.1f} s", f"{before:.1f} s", f"{before / now:.1f}×"]


def demo(given: Namespace, scratch: Path) -> Iterator[Row]:
    arguments: list[object] = ["examples/tickets.parquet", "--labels", "examples/labels.csv", "--keep", "text"]
    _against_release("to warm the caches", given, arguments, rounds=1)
    yield _against_release("the demo's scoring", given, arguments, rounds=3)
    yield _against_release("the same with --no-track", given, [*arguments, "--no-track"], rounds=3)


def files(given: Namespace, scratch: Path) -> Iterator[Row]:
    texts = pq.read_table(given.data / "agnews/train.parquet")["text"]
    (scratch / "corpus").mkdir()
    for row in range(SMALL_FILES):
        pq.write_table(pa.table({"id": [row], "text": texts[row : row + 1]}), scratch / f"corpus/{row:05}.parquet")
    flags = ["--labels", "world,sport,business,science", "--model", small_model(scratch / "model"), "--no-track"]
    tars("score", scratch / "corpus/00000.parquet", *flags, "--output", scratch / "warm")
    yield _against_release(f"{SMALL_FILES:,} files of one row", given, [scratch / "corpus", *flags], rounds=1)


def vectors(given: Namespace, scratch: Path) -> Iterator[Row]:
    """Most of the store is filled by copying, since what the vectors hold does not change the time."""
    from pipeline.output.vectors import VectorStore
    from pipeline.storage.path import StoragePath
    from tars_model import Classifier
    from tars_model.fingerprints import fingerprint_file

    texts = load_test(given.data, "agnews", 2000)[0]["text"]
    rows = np.arange(STORED_VECTORS)
    table = pa.table({"id": rows, "text": texts.take(rows % len(texts))})
    pq.write_table(table, corpus := scratch / "corpus.parquet", use_dictionary=False)
    flags = [corpus, "--model", DEFAULT_DUAL_MODEL, "--labels", given.data / "dbpedia14/labels.csv", "--no-track"]
    plain = tars("score", *flags, "--limit", len(texts), "--output", scratch / "plain")["documents_per_second"]
    encoder = Classifier.load(DEFAULT_DUAL_MODEL)
    embedded = encoder.text_vectors(texts)
    store = VectorStore.open(StoragePath.of(scratch / "vectors"), encoder, ["text"])
    content = fingerprint_file(corpus)
    for start in range(0, STORED_VECTORS, len(texts)):
        store.vectors_of(content, start, table["id"][start : start + len(texts)], texts, lambda _: embedded)
    stored = tars("score", *flags, "--vectors", scratch / "vectors", "--output", scratch / "stored")
    rate = stored["documents_per_second"]
    yield [
        f"14 new labels on {STORED_VECTORS:,} stored vectors",
        f"{rate:,.0f}/s",
        f"{plain:,.0f}/s",
        f"{rate / plain:.0f}×",
    ]


def feeding(given: Namespace, scratch: Path) -> Iterator[Row]:
    for kind, model in [("pair", DEFAULT_PAIR_MODEL), ("dual", DEFAULT_DUAL_MODEL)]:
        command = [sys.executable, str(Path(__file__).with_name("feeding_side.py")), model, str(given.data / "agnews")]
        before, now = (json.loads(_in(checkout, command)) for checkout in (given.release, CHECKOUT))
        yield [
            f"a GPU actor's CPU time for each token, {kind}",
            f"{now:.1f} ns",
            f"{before:.1f} ns",
            f"{before / now:.0f}×",
        ]


def training(given: Namespace, scratch: Path) -> Iterator[Row]:
    folder = given.data / "agnews"
    pq.write_table(pq.read_table(folder / "train.parquet")[:200], rows := scratch / "rows.parquet")
    commands: dict[str, list[object]] = {
        "finetune, dual, 32 rows": ["finetune", "--architecture", "dual", "--shots", 8],
        "distill, static, 200 texts": ["distill", "--student", "static"],
        "adapt, 200 texts": ["adapt"],
    }
    for number, (name, command) in enumerate(commands.items()):
        places = ["--output", scratch / f"model-{number}", "--storage", scratch / f"storage-{number}"]
        yield [name, f"{timed(tars, *command, rows, '--labels', folder / 'labels.csv', *places)[0]:.0f} s", "", ""]


PARTS = {part.__name__: part for part in (demo, files, vectors, feeding, training)}


def measure(given: Namespace) -> Iterator[Row]:
    for name in given.parts:
        with tempfile.TemporaryDirectory() as scratch:
            yield from PARTS[name](given, Path(scratch))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--release", type=Path, required=True, help="A checkout of commit 51d35fa.")
    arguments.add_argument("--parts", nargs="+", default=list(PARTS), choices=list(PARTS))
    print_table(["Work", "Now", "Baseline", "Faster by"], measure(arguments.parse_args()))


if __name__ == "__main__":
    main()
