"""SIB-200's eight languages, mixed, with English label names; and the check that notices them."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import pyarrow.compute as pc
import pyarrow.parquet as pq

import pipeline
from benchmarks.adapting import true_labels
from benchmarks.common import add_dtype, load_test, parser, print_table, remembered, timed
from pipeline.inputs.selection import choose_shots
from pipeline.models.languages import estimate_languages
from tars_model.checkpoints.checkpoint import MULTILINGUAL_DUAL_MODEL
from tars_model.languages import other_than_english

SHOTS = 8
CASES = ["untrained", "names", "examples", "static"]
UNIT_ROWS = 500


def measure(given: Namespace, case: str) -> dict[str, float]:
    test, catalog = load_test(given.data, "sib200")
    train = pq.read_table(given.data / "sib200/train.parquet")
    english = train.filter(pc.field("language") == "eng")
    examples = [english.filter(choose_shots(true_labels(english, catalog), SHOTS, 0))] if case == "examples" else []
    model = MULTILINGUAL_DUAL_MODEL
    if case != "untrained":
        student = "static" if case == "static" else "auto"
        output = given.work / f"sib200-{case}"
        model = pipeline.adapt(train, catalog, output, examples=examples, student=student, runner="local").output
    result = pipeline.evaluate(test, catalog, model=model, by="language", dtype=given.dtype)
    return {"all": result.accuracy} | {language: own.accuracy for language, own in result.by.items()}


def checks(given: Namespace) -> Iterator[list[object]]:
    """A run may warn after any unit, so each is judged alone."""
    for file in sorted(given.data.glob("*/test.parquet")):
        texts = pq.read_table(file)["text"]
        units = [timed(estimate_languages, texts.slice(at, UNIT_ROWS)) for at in range(0, len(texts), UNIT_ROWS)]
        warned = sum(other_than_english(counts) is not None for _, counts in units)
        yield [file.parent.name, len(units), warned, f"{1000 * max(seconds for seconds, _ in units):.0f}"]


def main() -> None:
    arguments = parser(__doc__, work=True)
    add_dtype(arguments)
    arguments.add_argument("--cases", nargs="+", default=CASES, choices=CASES)
    given = arguments.parse_args()
    results = {x: remembered(given.work / f"sib200-{x}.json", partial(measure, given, x)) for x in given.cases}
    rows = ([case, *(f"{100 * figure:.1f}" for figure in own.values())] for case, own in results.items())
    print_table(["Case", *results[given.cases[0]]], rows)
    print_table(["Dataset", "Units", "With a warning", "Most ms for one"], checks(given))


if __name__ == "__main__":
    main()
