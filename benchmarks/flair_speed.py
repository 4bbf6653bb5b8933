"""Scoring against Flair's TARSClassifier: the same BERT-base weights, float32, and the same cores."""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import load_test, parser, print_table, tars, timed
from benchmarks.exact import lean_flops, matmul_rate
from benchmarks.paper.protocols import BERT_BASE
from tars_model import Classifier
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.checkpoints.foreign import read_json
from tars_model.engines.runtime import usable_cores

# Documents, and the size of the shortlist.
CASES = {"agnews": (32, 2), "banking77": (6, 5)}
# Flair's default comes first.
BATCH_SIZES = (32, 8)


def ask_flair(python: Path, work: Path, cases: list[dict[str, Any]]) -> list[dict[str, Any]]:
    request = {
        "encoder": str(Checkpoint.open(BERT_BASE).folder),
        "checkpoint": str(work / "flair-bert-base.pt"),
        "answer": str(work / "flair-answer.json"),
        "threads": usable_cores(),
        "cases": cases,
    }
    variables = os.environ | {"HF_HUB_OFFLINE": "1", "FLAIR_CACHE_ROOT": str(work), "CUDA_VISIBLE_DEVICES": ""}
    command = [str(python), "-I", str(Path(__file__).with_name("flair_side.py"))]
    finished = subprocess.run(command, input=json.dumps(request), env=variables, capture_output=True, text=True)
    if finished.returncode:
        raise SystemExit(finished.stderr)
    return read_json(work / "flair-answer.json")


def compare(data: Path, work: Path, python: Path, model: Path) -> Iterator[list[object]]:
    tests = {name: load_test(data, name, documents) for name, (documents, _) in CASES.items()}
    cases = [
        {"texts": table["text"].to_pylist(), "labels": catalog.wordings("{}"), "batch_size": size}
        for table, catalog in tests.values()
        for size in BATCH_SIZES
    ]
    answers = iter(ask_flair(python, work, cases))
    exact = Classifier.load(model, device="cpu")
    config = read_json(model / "config.json")
    peak = matmul_rate(config["hidden_size"])
    for name, (_, catalog) in tests.items():
        flair = [next(answers) for _ in BATCH_SIZES]
        texts = flair[0]["texts"]
        shortlist = CASES[name][1]
        shortlisting = Classifier.load(model, device="cpu", shortlist=shortlist)
        for classifier in (exact, shortlisting):
            classifier.score(texts[:1], catalog)
        seconds, scores = timed(exact.score, texts, catalog)
        tokeniser = exact.tokeniser
        labels = exact.encode_catalog(catalog).labels
        tokens = np.add.outer(tokeniser.encode(texts).lengths, labels.lengths + len(tokeniser.pair) - 2).sum()
        share = lean_flops(tokens, config["hidden_size"], config["num_hidden_layers"]) / seconds / peak
        difference = np.abs(np.asarray(scores) - flair[0]["scores"]).max()
        times = {f"Flair, batches of {size}": run["seconds"] for size, run in zip(BATCH_SIZES, flair, strict=True)}
        times |= {
            "tars, exact": seconds,
            f"tars, shortlist of {shortlist}": timed(shortlisting.score, texts, catalog)[0],
        }
        for scorer, taken in times.items():
            extra = [f"{share:.0%}", f"{difference:.0e}"] if scorer == "tars, exact" else ["", ""]
            yield [name, scorer, f"{len(texts) / taken:.2f}", f"{flair[0]['seconds'] / taken:.1f}×", *extra]


def main() -> None:
    arguments = parser(__doc__, work=True)
    arguments.add_argument("--flair-python", type=Path, required=True, help="The python of an environment with Flair.")
    given = arguments.parse_args()
    (work := given.work.absolute()).mkdir(parents=True, exist_ok=True)
    if not (work / "flair-bert-base.pt").exists():
        ask_flair(given.flair_python, work, [])
    model = Path(tars("import-flair", work / "flair-bert-base.pt", "--output", work / "from-flair")["output"])
    headings = [
        "Dataset",
        "Scorer",
        "Documents/s",
        "Against Flair's default",
        "Share of the rate",
        "Largest difference",
    ]
    print_table(headings, compare(given.data, work, given.flair_python, model))


if __name__ == "__main__":
    main()
