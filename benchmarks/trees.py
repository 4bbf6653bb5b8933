"""Wikivitals' 1,186 topics, flat and as a tree. A flat model's choice is judged in the tree too."""

import tempfile
from argparse import Namespace
from functools import partial
from typing import Any

import pyarrow.parquet as pq

import pipeline
from benchmarks.common import add_dtype, load_test, parser, print_table, remembered
from tars_model import Catalog
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, DEFAULT_PAIR_MODEL
from tars_model.decisions.metrics import measure_in

PAIR_ROWS = 300
PRODUCT_ROWS = 10
# Whether it is read as a tree, and the model or what is learnt.
CASES = {
    "dual-flat": (False, DEFAULT_DUAL_MODEL),
    "dual-tree": (True, DEFAULT_DUAL_MODEL),
    "adapt-tree": (True, "names"),
    "examples-tree": (True, "examples"),
    "examples-flat": (False, "examples"),
    "pair-tree": (True, DEFAULT_PAIR_MODEL),
    "pair-flat": (False, DEFAULT_PAIR_MODEL),
}


def score(given: Namespace, documents: Any, labels: Any, **options: Any) -> tuple[list[str], float]:
    """The labels, and the pairs computed for a document."""
    with tempfile.TemporaryDirectory() as output:
        result = pipeline.score(documents, labels, output, dtype=given.dtype, runner="local", track=False, **options)
        return pq.read_table(output)["label"].to_pylist(), result.pairs / result.documents


def measure(given: Namespace, case: str) -> list[str]:
    is_tree, model = CASES[case]
    labels = given.data / "wikivitals/labels.csv"
    is_pair = model == DEFAULT_PAIR_MODEL
    test, _ = load_test(given.data, "wikivitals", PAIR_ROWS if is_pair else None)
    if model in ("names", "examples"):
        train = given.data / "wikivitals/train.parquet"
        examples = [train] if model == "examples" else []
        model = pipeline.adapt(train, labels, given.work / case, tree=is_tree, examples=examples, runner="local").output
    shortlist = 40 if is_pair and not is_tree else None
    chosen, pairs = score(given, test, labels, model=model, tree=is_tree, shortlist=shortlist, force_label=True)
    tree = Catalog.load(labels, tree=True)
    metrics = measure_in(tree, *([[tree.positions[id_]] for id_ in ids] for ids in (test["label"].to_pylist(), chosen)))
    assert metrics.level_accuracy
    figures = [metrics.level_accuracy[0], metrics.accuracy, metrics.micro_f1]
    return [case, *(f"{100 * figure:.1f}" for figure in figures), f"{pairs:.0f}" if is_pair else ""]


def main() -> None:
    arguments = parser(__doc__, work=True)
    add_dtype(arguments)
    arguments.add_argument("--cases", nargs="+", default=list(CASES), choices=list(CASES))
    given = arguments.parse_args()
    rows = (remembered(given.work / f"trees-{case}.json", partial(measure, given, case)) for case in given.cases)
    print_table(["Case", "Top level", "Exact node", "Hierarchical F1", "Pairs a document"], rows)
    if "pair-tree" in given.cases:
        reviews, _ = load_test(given.data, "amazon_full", PRODUCT_ROWS)
        _, pairs = score(given, reviews, given.data / "google_product_taxonomy/labels.csv", tree=True)
        print(f"\nWith the product taxonomy: {pairs:.0f} pairs a document.")


if __name__ == "__main__":
    main()
