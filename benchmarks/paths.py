"""Speed against accuracy for every path, and for the Transformers pipeline with BART. Speeds are `tars score`'s."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import BART, ask_pipeline, load_test, parser, print_table, tars, timed, zero_shot_pipeline
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.checkpoints.foreign import NLI_TEMPLATE

# Dataset: the test rows that accuracy is measured on, and the fewer that BART gets.
ROWS = {"agnews": (1000, 40), "dbpedia14": (700, 12), "banking77": (400, 5), "amazon_full": (400, 12)}
# A fast path gets more rows after the measured ones, so that it runs long enough to time.
TIMED_ROWS = {"exact pair": 0, "shortlist of 5": 1000, "dual student": 5000, "static student": 200_000}
BART_BATCH_SIZE = 8
# Half of the default sample, as these texts are the longest.
DISTILL_FLAGS = {"amazon_full": ["--sample", "1000"]}


def students(folder: Path, work: Path) -> dict[str, list[object]]:
    """Distilled from the training split's texts; its labels are never read."""
    found: dict[str, list[object]] = {}
    for kind, flags in [("dual", []), ("static", ["--student", "static"])]:
        output = work / f"{kind}-student-{folder.name}"
        flags += DISTILL_FLAGS.get(folder.name, [])
        tars("distill", folder / "train.parquet", "--labels", folder / "labels.csv", *flags, "--output", output)
        found[f"{kind} student"] = ["--model", output]
    return found


def run(folder: Path, rows: int, timed_rows: int, flags: list[object]) -> tuple[float, float]:
    test = pq.read_table(folder / "test.parquet")
    # Both splits, so that no text comes twice within a batch, where tokenising would profit.
    texts = pa.concat_tables([test, pq.read_table(folder / "train.parquet")]).select(["text"])
    with tempfile.TemporaryDirectory() as name:
        corpus = Path(name, "corpus")
        output = Path(name, "scores")
        total = max(rows, timed_rows)
        corpus.mkdir()
        for start in range(0, total, len(texts)):  # a work unit never spans files
            pq.write_table(texts.slice(0, total - start), corpus / f"{start:09}.parquet")
        usual = ["--labels", folder / "labels.csv", "--no-track", "--force-label"]
        result = tars("score", corpus, "--output", output, *usual, *flags)
        chosen = pq.read_table(output, columns=["label"])["label"][:rows]
    return result["documents_per_second"], float(np.mean(chosen.to_numpy() == test["label"][:rows].to_numpy()))


def measure(data: Path, dataset: str, paths: dict[str, list[object]]) -> Iterator[list[object]]:
    rows, bart_rows = ROWS[dataset]
    exact = 0.0
    for path in ["exact pair", *paths]:
        rate, accuracy = run(data / dataset, rows, TIMED_ROWS[path], paths.get(path, []))
        exact = exact or rate
        yield [dataset, path, rows, f"{100 * accuracy:.1f}", f"{rate:,.1f}", f"{rate / exact:,.1f}×"]
    test, catalog = load_test(data, dataset, bart_rows)
    peer = zero_shot_pipeline(Checkpoint.open(BART).folder, device="cpu")
    peer("A first call, which is not timed.", ["test"])
    seconds, scores = timed(ask_pipeline, peer, test["text"].to_pylist(), catalog, NLI_TEMPLATE, BART_BATCH_SIZE)
    accuracy = float(np.mean(np.array(catalog.ids)[np.argmax(scores, 1)] == test["label"].to_numpy()))
    rate = bart_rows / seconds
    yield [dataset, "pipeline, BART", bart_rows, f"{100 * accuracy:.0f}", f"{rate:.2f}", f"{rate / exact:.3f}×"]


def main() -> None:
    arguments = parser(__doc__, work=True)
    arguments.add_argument("--datasets", nargs="+", default=list(ROWS), choices=list(ROWS))
    arguments.add_argument("--distill-only", action="store_true", help="Make the students, and time nothing.")
    given = arguments.parse_args()
    shortlist: dict[str, list[object]] = {"shortlist of 5": ["--shortlist", 5]}
    paths = {
        name: shortlist if name == "banking77" else students(given.data / name, given.work) for name in given.datasets
    }
    if not given.distill_only:
        print_table(
            ["Dataset", "Path", "Test rows", "Accuracy", "Documents/s", "Against exact"],
            (row for dataset in given.datasets for row in measure(given.data, dataset, paths[dataset])),
        )


if __name__ == "__main__":
    main()
