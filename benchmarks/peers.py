"""Each kind of model against the fastest other ways to run it: the same model, texts and cores, on AG News."""

import json
import subprocess
import sys
import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import load_test, parser, print_table, remembered, tars, timed
from tars_model import Classifier
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, DEFAULT_PAIR_MODEL, Checkpoint

# The test rows that each kind is timed on, and those that its accuracy and decisions are measured on.
TIMED_ROWS = {"pair": 100, "dual": 800, "static": 7600}
JUDGED_ROWS = {"pair": 400, "dual": 2000, "static": 7600}
STATIC_DOCUMENTS = 2_000_000
# The default dual model, as the ONNX file that fastembed needs.
FASTEMBED_MODEL = "Xenova/all-MiniLM-L6-v2"
PEERS: dict[str, dict[str, dict[str, Any]]] = {
    "pair": {"Transformers": {"peer": "transformers_pipeline"}, "OpenVINO": {"peer": "openvino_pipeline"}},
    "dual": {
        "sentence-transformers, torch": {"peer": "sentence_transformers", "backend": "torch"},
        "sentence-transformers, ONNX": {"peer": "sentence_transformers", "backend": "onnx"},
        "sentence-transformers, OpenVINO": {"peer": "sentence_transformers", "backend": "openvino"},
        "fastembed": {"peer": "fastembed", "model": FASTEMBED_MODEL},
    },
    "static": {"model2vec": {"peer": "model2vec", "repeats": 40}, "fastText": {"peer": "fasttext", "repeats": 40}},
}


def chosen_by(classifier: Classifier, texts: pa.ChunkedArray, labels: Any) -> list[str]:
    return [row["label"] for row in classifier.predict(texts, labels, force_label=True)]


def ours_in_memory(given: Namespace, kind: str, model: str, dtype: str) -> dict[str, Any]:
    test, catalog = load_test(given.data, "agnews", JUDGED_ROWS[kind])
    classifier = Classifier.load(model, device="cpu", dtype=dtype)  # type: ignore[arg-type]
    chosen = chosen_by(classifier, test["text"], catalog)
    seconds, _ = timed(classifier.score, test["text"][: TIMED_ROWS[kind]], catalog)
    return {"rate": TIMED_ROWS[kind] / seconds, "setting": "", "chosen": chosen}


def ours_from_parquet(given: Namespace, model: str) -> dict[str, Any]:
    texts = load_test(given.data, "agnews")[0]["text"]
    rows = np.arange(STATIC_DOCUMENTS)
    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "corpus.parquet")
        pq.write_table(pa.table({"id": rows, "text": texts.take(rows % len(texts))}), corpus, use_dictionary=False)
        flags = ["--labels", given.data / "agnews/labels.csv", "--model", model, "--no-track", "--force-label"]
        result = tars("score", corpus, "--output", Path(folder, "scores"), *flags)
        chosen = pq.read_table(result["output"], columns=["label"])["label"][: len(texts)].to_pylist()
    return {"rate": result["documents_per_second"], "setting": "Parquet to Parquet", "chosen": chosen}


def theirs(given: Namespace, kind: str, model: str, peer: dict[str, Any]) -> dict[str, Any]:
    test, catalog = load_test(given.data, "agnews", TIMED_ROWS[kind])
    checkpoint = Checkpoint.open(model)
    job = {"model": str(checkpoint.folder), "texts": test["text"].to_pylist(), "rows": len(test), "repeats": 1}
    job |= {"labels": [label.name for label in catalog], "template": checkpoint.card.template, **peer}
    if peer["peer"] == "fasttext":
        texts = pq.read_table(given.data / "agnews/train.parquet")["text"]
        job["taught"] = list(zip(texts.to_pylist(), chosen_by(Classifier.load(model), texts, catalog), strict=True))
    needs_extras = peer["peer"] != "transformers_pipeline" and peer.get("backend") != "torch"
    command = [given.peer_python if needs_extras else sys.executable, "-P", Path(__file__).with_name("peers_side.py")]
    finished = subprocess.run(command, input=json.dumps(job), capture_output=True, text=True)
    if finished.returncode:
        raise SystemExit(finished.stderr[-3000:])
    return json.loads(finished.stdout.splitlines()[-1])


def measure(given: Namespace, kind: str) -> list[dict[str, Any]]:
    model = {"pair": DEFAULT_PAIR_MODEL, "dual": given.dual, "static": given.static}[kind]
    ways = {name: partial(theirs, given, kind, model, peer) for name, peer in PEERS[kind].items()}
    if kind == "static":
        ways = {"tars": partial(ours_from_parquet, given, model), **ways}
    else:
        dtypes = {"tars": "float32"} | {f"tars, {dtype}": dtype for dtype in given.dtypes}
        ways = {name: partial(ours_in_memory, given, kind, model, dtype) for name, dtype in dtypes.items()} | ways
    runs = {name: remembered(given.work / f"{kind}-{name}.json", way) for name, way in ways.items()}
    true = np.array(load_test(given.data, "agnews", JUDGED_ROWS[kind])[0]["label"])
    exact = runs["tars"]
    return [
        run
        | {
            "kind": kind,
            "name": name,
            "ratio": run["rate"] / exact["rate"],
            # A peer that runs the same model in float32 makes the same decisions.
            "accuracy": 100 * np.mean(true == (run["chosen"] or exact["chosen"])),
            "same": f"{np.mean(np.array(run['chosen']) == exact['chosen']):.1%}" if name.startswith("tars,") else "",
        }
        for name, run in runs.items()
    ]


def plot(runs: list[dict[str, Any]], file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 4.5), layout="constrained")
    axes = figure.subplots()
    markers = dict(zip(dict.fromkeys(run["name"] for run in runs), "o*s^v<>DPXph", strict=False))
    for name, marker in markers.items():
        own = [run for run in runs if run["name"] == name]
        colour = "tab:blue" if name.startswith("tars") else "tab:grey"
        rates, accuracies = ([run[key] for run in own] for key in ("rate", "accuracy"))
        axes.scatter(rates, accuracies, 60, colour, marker=marker, label=name, alpha=0.7)
    for run in runs:
        if run["name"] == "tars":
            axes.annotate(run["kind"], (run["rate"], run["accuracy"]), (0, 10), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel="documents a second", ylabel="accuracy on AG News, %")
    axes.margins(y=0.25)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(file, dpi=100)


def main() -> None:
    arguments = parser(__doc__, work=True)
    arguments.add_argument("--peer-python", required=True, help="The interpreter of the peers' environment.")
    arguments.add_argument("--dual", default=DEFAULT_DUAL_MODEL, help="A model with the default one's shape.")
    arguments.add_argument("--static", required=True, help="A static student of AG News.")
    arguments.add_argument("--dtypes", nargs="*", default=["int8", "bfloat16"])
    arguments.add_argument("--kinds", nargs="+", default=list(PEERS), choices=list(PEERS))
    given = arguments.parse_args()
    runs = [run for kind in given.kinds for run in measure(given, kind)]
    headings = ["Model", "Run by", "At", "Documents/s", "Against tars", "Accuracy", "Same labels as float32"]
    cells = ["{kind}", "{name}", "{setting}", "{rate:,.1f}", "{ratio:.2f}×", "{accuracy:.1f}", "{same}"]
    print_table(headings, ([cell.format(**run) for cell in cells] for run in runs))
    plot(runs, given.work / "speed.png")


if __name__ == "__main__":
    main()
