"""What 100 reviewed rows teach `tars adapt`, by the way that they were picked. Their true labels stand for a person."""

from argparse import Namespace
from functools import partial
from typing import Literal

import pyarrow.csv as csv
import pyarrow.parquet as pq

import pipeline
from benchmarks.common import add_dtype, load_test, parser, print_table, remembered
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL

REVIEWED = 100
CORPUS_ROWS = 4000
Pick = Literal["useful", "random"]
PICKS: list[Pick] = ["useful", "random"]


def accuracy_after_review(given: Namespace, dataset: str, pick: Pick) -> float:
    test, catalog = load_test(given.data, dataset, given.test_rows)
    train = pq.read_table(given.data / dataset / "train.parquet")[:CORPUS_ROWS]
    corpus = train.select(["id", "text"])
    work = given.work / f"picks-{dataset}"
    pipeline.score(corpus, catalog, work / "scores", model=DEFAULT_DUAL_MODEL, dtype=given.dtype, runner="local")
    pipeline.report(
        work / "scores", review=work / f"{pick}.csv", pick=pick, review_rows=REVIEWED, inputs=corpus, overwrite=True
    )
    ids = csv.read_csv(work / f"{pick}.csv", parse_options=csv.ParseOptions(newlines_in_values=True))["id"].to_pylist()
    reviewed = train.filter([id_ in ids for id_ in train["id"].to_pylist()])
    model = pipeline.adapt(corpus, catalog, work / pick, examples=[reviewed], runner="local", overwrite=True).output
    return pipeline.evaluate(test, catalog, model=model, dtype=given.dtype).accuracy


def main() -> None:
    arguments = parser(__doc__, work=True)
    add_dtype(arguments)
    arguments.add_argument("--datasets", nargs="+", default=["dbpedia14", "banking77", "trec6"])
    arguments.add_argument("--test-rows", type=int, help="Only the first so many. By default all.")
    given = arguments.parse_args()

    def figure(dataset: str, pick: Pick) -> str:
        measure = partial(accuracy_after_review, given, dataset, pick)
        return f"{100 * remembered(given.work / f'picks-{dataset}-{pick}-{given.test_rows}.json', measure):.1f}"

    print_table(["Dataset", *PICKS], ([name, *(figure(name, pick) for pick in PICKS)] for name in given.datasets))


if __name__ == "__main__":
    main()
