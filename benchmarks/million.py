"""`tars score --adapt` on a million AG News documents, start-up and learning included, against the exact path."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import load_test, parser, print_table, tars, timed

DOCUMENTS = 1_000_000
FILE_ROWS = 100_000
EXACT_ROWS = 1000


def accuracy(output: Path, true: pa.ChunkedArray) -> str:
    chosen = pq.read_table(output, columns=["id", "label"]).sort_by("id")["label"][: len(true)]
    return f"{100 * np.mean(chosen.to_numpy() == true.to_numpy()):.1f}"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--keep-model", type=Path, help="A new folder for the student, which `peers` can time.")
    given = arguments.parse_args()
    data = given.data
    test, _ = load_test(data, "agnews")
    # The test texts come first, once. The rest repeats the training texts, too far apart for any cache to profit.
    train = pq.read_table(data / "agnews/train.parquet")["text"]
    rest = train.take(np.arange(DOCUMENTS - len(test)) % len(train))
    corpus = pa.table({"id": np.arange(DOCUMENTS), "text": pa.chunked_array([*test["text"].chunks, *rest.chunks])})
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "corpus").mkdir()
        for start in range(0, DOCUMENTS, FILE_ROWS):
            pq.write_table(corpus.slice(start, FILE_ROWS), scratch / f"corpus/{start:07}.parquet", use_dictionary=False)
        score = ["score", scratch / "corpus", "--labels", data / "agnews/labels.csv", "--output"]
        seconds, result = timed(tars, *score, scratch / "adapted", "--adapt")
        projected = DOCUMENTS / tars(*score, scratch / "exact", "--limit", EXACT_ROWS)["documents_per_second"]
        shared = test["label"][:EXACT_ROWS]
        adapted = result["adapted"]
        if given.keep_model:
            shutil.copytree(adapted["output"], given.keep_model)
        rows = [
            ["exact, projected", f"{projected:,.0f}", "", "", accuracy(scratch / "exact", shared), ""],
            [
                f"--adapt, a {adapted['kind']} student",
                f"{seconds:,.0f}",
                f"{adapted['seconds']:,.0f}",
                f"{projected / seconds:,.0f}×",
                accuracy(scratch / "adapted", shared),
                accuracy(scratch / "adapted", test["label"]),
            ],
        ]
    print_table(["Path", "Seconds", "Of which learning", "Faster by", f"Accuracy, {EXACT_ROWS:,} rows", "All"], rows)


if __name__ == "__main__":
    main()
