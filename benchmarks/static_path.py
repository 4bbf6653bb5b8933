"""A static student from Parquet to Parquet, against model2vec embedding the same texts in memory, and its memory."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.common import learn, parser, print_table
from benchmarks.scale import watched_score
from benchmarks.synthetic import write_corpus
from tars_model import Catalog

PEER_ROWS = 200_000


def peer_rate(python: str, model: Path, corpus: Path) -> float:
    """Return model2vec's documents a second, warm and at its best batch size."""
    texts = pq.read_table(min(corpus.iterdir()))["text"][:PEER_ROWS].to_pylist()
    job = {"peer": "model2vec", "model": str(model), "texts": texts, "rows": len(texts), "repeats": 1}
    command = [python, "-P", str(Path(__file__).with_name("peers_side.py"))]
    printed = subprocess.run(command, input=json.dumps(job), stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(printed.splitlines()[-1])["rate"]


def main() -> None:
    """Print the comparison."""
    arguments = parser(__doc__, work=True)
    arguments.add_argument("--peer-python", required=True, help="An interpreter that has model2vec.")
    arguments.add_argument("--documents", nargs="+", type=int, default=[1_000_000, 10_000_000])
    given = arguments.parse_args()
    labels = given.data / "agnews/labels.csv"
    model = given.work / "static"
    train = pq.read_table(given.data / "agnews/train.parquet")
    learn(train, Catalog.load(labels), model, given.work / "storage", student="static")

    def rows() -> Iterator[list[str]]:
        for documents in given.documents:
            corpus = write_corpus(given.data, documents, given.work / f"corpus-{documents}")
            theirs = peer_rate(given.peer_python, model, corpus)
            with tempfile.TemporaryDirectory(dir=given.work) as output:
                flags = ["--labels", labels, "--model", model, "--output", output, "--no-track"]
                result, _, peak = watched_score(corpus, *flags, runner="local")
            ours = result["documents_per_second"]
            yield [f"{documents:,}", f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}×", f"{peak / 1e6:,.0f}"]

    print_table(["Documents", "Documents/s", "model2vec", "Ratio", "Peak MB"], rows())


if __name__ == "__main__":
    main()
