"""`tars score --adapt` on a large synthetic corpus, start-up and learning included, against another checkout."""

import shutil
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.common import CHECKOUT, load_test, parser, print_table, remembered, tars, timed
from benchmarks.synthetic import write_corpus

HEADINGS = ["Checkout", "Seconds", "Of which learning", "Model", "Passed on", "Accuracy on the test texts"]


def measure(given: Namespace, checkout: Path, output: Path) -> list[str]:
    """Return the cells for one checkout's run."""
    corpus = write_corpus(given.data, given.documents, given.work / f"corpus-{given.documents}")
    shutil.rmtree(output, ignore_errors=True)
    flags = ["--labels", given.data / "agnews/labels.csv", "--output", output, "--adapt"]
    seconds, result = timed(tars, "score", corpus, *flags, checkout=checkout)
    true = load_test(given.data, "agnews")[0]["label"]
    chosen = pq.read_table(output, columns=["id", "label"], filters=pc.field("id") < len(true)).sort_by("id")["label"]
    assert result["documents"] == given.documents
    adapted = result["adapted"]
    passed_on = f"{result['passed_on'] / given.documents:.2%}" if adapted["kind"] == "cascade" else ""
    accuracy = 100 * np.mean(chosen.to_numpy() == true.to_numpy())
    return [f"{seconds:,.0f}", f"{adapted['seconds']:,.0f}", adapted["kind"], passed_on, f"{accuracy:.1f}"]


def main() -> None:
    """Print the comparison."""
    arguments = parser(__doc__, work=True)
    arguments.add_argument("--documents", type=int, default=1_000_000)
    arguments.add_argument("--release", type=Path, help="The checkout to compare with.")
    given = arguments.parse_args()
    rows = []
    for name, checkout in {"release": given.release, "this": CHECKOUT}.items():
        output = given.work / f"{name}-{given.documents}"
        if checkout:
            rows.append([name, *remembered(output.with_suffix(".json"), partial(measure, given, checkout, output))])
    print_table(HEADINGS, rows)


if __name__ == "__main__":
    main()
