"""The static path on texts with no markup or quoted mail, against another checkout. It should lose under 3%."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import load_test, parser, print_table
from benchmarks.services import CHECKOUT

ROWS = 65_536
ROUNDS = 15
# It runs in either checkout, and tags the texts once for each line that it is sent.
SIDE = """
import sys, time
import pyarrow.parquet as pq
from tars_model import Classifier, DecisionRule
from tars_model.classifiers.tagger import Tagger

model, labels, corpus = sys.argv[1:]
classifier = Classifier.load(model)
tagger = Tagger(classifier, classifier.encode_catalog(labels), DecisionRule())
texts = pq.read_table(corpus)["text"]
for _ in sys.stdin:
    began = time.process_time()
    list(tagger.tag(texts))
    print(time.process_time() - began, flush=True)
"""


def corpora(data: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield plain texts of several shapes, and last some that are not all plain."""
    news = load_test(data, "agnews")[0]["text"].to_pylist()
    plain = [text for text in news if not re.search("[<&]", text)]
    yield "News", plain
    yield "Short queries", load_test(data, "banking77")[0]["text"].to_pylist()
    yield "News in several lines", [f"Hello,\n\n{text}\n\nThanks,\nAnna" for text in plain]
    yield "News, 4% with HTML", news


def compare(checkouts: list[Path], arguments: list[str]) -> list[list[float]]:
    """Return each checkout's CPU seconds in each round. They take turns, so that a busy machine slows both alike."""
    seconds: list[list[float]] = [[] for _ in checkouts]
    with ExitStack() as stack:
        sides = []
        for checkout in checkouts:
            environment = os.environ | {"PYTHONPATH": str(checkout.absolute()), "RAYON_NUM_THREADS": "1"}
            command = [sys.executable, "-P", "-c", SIDE, *arguments]
            side = subprocess.Popen(command, env=environment | {"OMP_NUM_THREADS": "1"}, stdin=-1, stdout=-1, bufsize=0)
            sides.append(stack.enter_context(side))
        for _ in range(1 + ROUNDS):
            for side, own in zip(sides, seconds, strict=True):
                assert side.stdin
                assert side.stdout
                side.stdin.write(b"\n")
                own.append(float(side.stdout.readline()))
    return [own[1:] for own in seconds]  # the first round loads the model


def measure(data: Path, release: Path, model: str, corpus: Path) -> Iterator[list[object]]:
    """Yield a row of the table for each corpus."""
    for name, texts in corpora(data):
        pq.write_table(pa.table({"text": [texts[row % len(texts)] for row in range(ROWS)]}), corpus)
        ours, theirs = compare([CHECKOUT, release], [model, str(data / "agnews/labels.csv"), str(corpus)])
        ratio = statistics.median(other / own for own, other in zip(ours, theirs, strict=True))
        yield [name, f"{ROWS / min(ours):,.0f}", f"{ROWS / min(theirs):,.0f}", f"{ratio:.1%}"]


def main() -> None:
    """Print the comparison."""
    arguments = parser(__doc__)
    arguments.add_argument("--release", type=Path, required=True, help="The checkout to compare with.")
    arguments.add_argument("--model", required=True, help="A static model, such as a student for AG News's labels.")
    given = arguments.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = measure(given.data, given.release, given.model, Path(scratch) / "corpus.parquet")
        print_table(["Texts", "Documents a CPU second", "The other checkout", "Speed against it"], rows)


if __name__ == "__main__":
    main()
