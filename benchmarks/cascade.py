"""A cascade against the dual model that it contains, in memory on a test split."""

import shutil
from argparse import Namespace
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq

from benchmarks.common import learn, load_test, parser, print_table, timed
from tars_model import Classifier
from tars_model.adapt.recipe import Recipe
from tars_model.checkpoints.checkpoint import Checkpoint

HEADINGS = ["Dataset", "Dual: documents/s", "Cascade", "Faster by", "Passed on", "Dual: accuracy", "Cascade"]


def measure(given: Namespace, dataset: str) -> list[str]:
    """Learn as for a large corpus, and return a row of the table."""
    test, catalog = load_test(given.data, dataset, given.test_rows)
    train = pq.read_table(given.data / dataset / "train.parquet")
    output = given.work / f"{dataset}-cascade"
    shutil.rmtree(output, ignore_errors=True)
    learn(train, catalog, output, given.work / "storage", Recipe(large_corpus=0))
    cascade = Checkpoint.open(output)
    seconds = []
    accuracies = []
    for model in (replace(cascade, card=replace(cascade.card, kind="dual")), cascade):
        classifier = Classifier.load(model)
        classifier.warm_up()
        passed_on = classifier.score(test["text"][: given.test_rows if model is cascade else 256], catalog).passed_on
        took, rows = timed(classifier.predict, test["text"], catalog, top_k=1)
        seconds.append(took)
        accuracies.append(f"{100 * np.mean(np.array([row['label'] for row in rows]) == test['label'].to_numpy()):.1f}")
    rates = [f"{len(test) / took:,.0f}" for took in seconds]
    return [dataset, *rates, f"{seconds[0] / seconds[1]:.1f}×", f"{passed_on / len(test):.1%}", *accuracies]


def main() -> None:
    """Print the comparison."""
    arguments = parser(__doc__, work=True)
    arguments.add_argument("--datasets", nargs="+", default=["banking77", "dbpedia14"])
    arguments.add_argument("--test-rows", type=int, default=3000)
    given = arguments.parse_args()
    print_table(HEADINGS, (measure(given, dataset) for dataset in given.datasets))


if __name__ == "__main__":
    main()
