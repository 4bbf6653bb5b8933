"""`adapt`'s steps with the encoder frozen, on every data set, each time with one part of the recipe changed.

The first run keeps the vectors and the teacher's scores under `--work`. After that a data set takes seconds, so this is
the place to try an idea. It measures on the sampled texts of the training split, and never reads a test split.
"""

import statistics
import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.adapting import OUT_OF_SCOPE, in_scope, true_labels
from benchmarks.common import parser, print_table, timed
from pipeline.commands.adapt.cache import Cache
from pipeline.commands.adapt.lesson import Lesson
from pipeline.commands.adapt.run import prepare_lesson
from pipeline.commands.adapt.sample import find_corpus
from pipeline.commands.adapt.services import CachedServices
from pipeline.inputs.selection import choose_shots
from pipeline.settings.training import AdaptSettings
from pipeline.storage.path import StoragePath
from pipeline.tracking.training_log import TrainingLog
from tars_model import Catalog
from tars_model.adapt.plan import learn
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.state import State
from tars_model.decisions.metrics import measure_in
from tars_model.decisions.tags import Tags
from tars_model.vectors import TextVectors

FROZEN = Recipe(trains_encoder="never", static="never", tries_coarse_dtypes=False)
# The ablations rely on the corpus whatever the check says, so that each measures label propagation alone.
CORPUS = {"rely_on": "corpus"}
CHANGES: dict[str, dict[str, Any]] = {
    "usual": {},
    "corpus": CORPUS,
    "fixed-centroids": CORPUS | {"rounds": 0, "tree_rounds": 0},
    "no-smoothing": CORPUS | {"neighbours": 0},
    "no-balancing": CORPUS | {"balancing_steps": 0},
    "no-whitening": CORPUS | {"whitening_shrinkage": None},
    "no-word-model": CORPUS | {"word_weight": 0},
    "no-none": CORPUS | {"learns_none": False},
    "no-teacher-evidence": CORPUS | {"teacher_weight": 0, "teacher_doubt": 1e6},
}


def lesson_for(given: Namespace, train: pa.Table, catalog: Catalog, seed: int) -> Lesson:
    """Return the lesson of a training split. All seeds have the same sample, and differ in their examples."""
    labelled = in_scope(train, catalog)
    examples = labelled.filter(choose_shots(true_labels(labelled, catalog), given.shots, seed))
    settings = AdaptSettings.gather(
        inputs=train.select(["text"]),
        labels=catalog,
        tree=bool(catalog.tree),
        multi_label="labels" in train.column_names,
        examples=examples if given.shots else None,
        output=given.work / "unused",
        runner="local",
    )
    return prepare_lesson(settings, find_corpus(settings), FROZEN)


def figure_of(lesson: Lesson, learnt: State, scratch: Path, true_of: dict[str, list[int]]) -> float:
    """Return the student's accuracy, or micro F1 for several labels, on the unlabelled texts that are in scope."""
    rows = [row for row in range(learnt.unlabelled) if true_of.get(learnt.texts[row])]
    texts = [learnt.texts[row] for row in rows]
    assert learnt.student
    tagger = lesson.scorer(learnt.student.save(learnt.model, lesson.space, scratch)).load()
    vectors = TextVectors(learnt.embedding.vectors_ND[rows], np.zeros(len(rows), bool))
    results = pa.concat_tables(chunk.results for chunk in tagger.tag(texts, vectors=vectors))
    chosen = Tags.of_documents(results, tagger.decider).label_lists()
    metrics = measure_in(lesson.catalog, [true_of[text] for text in texts], chosen)
    return metrics.micro_f1 if learnt.multi_label else metrics.accuracy


def run_once(work: Path, lesson: Lesson, recipe: Recipe, true_of: dict[str, list[int]]) -> tuple[float, State]:
    with tempfile.TemporaryDirectory() as scratch:
        storage = StoragePath.of(work / "kept")
        services = CachedServices(
            lesson=lesson, cache=Cache(storage), location=storage, run=TrainingLog(), scratch=Path(scratch)
        )
        learnt = learn(lesson.first_state, services, recipe)
        return figure_of(lesson, learnt, Path(scratch), true_of), learnt


def measure(given: Namespace, dataset: str) -> list[str]:
    """Return a row with the mean figure for each recipe, and the first one's sources and seconds for one seed."""
    train = pq.read_table(given.data / dataset / "train.parquet")
    labels = given.data / dataset / "labels.csv"
    is_tree = "path" in labels.read_text().partition("\n")[0].split(",")
    catalog = Catalog.load(labels, tree=is_tree).without([OUT_OF_SCOPE])
    true_of = dict(zip(train["text"].to_pylist(), true_labels(train, catalog), strict=True))
    figures: dict[str, list[float]] = {name: [] for name in given.recipes}
    firsts = []
    for seed in given.seeds:
        lesson = lesson_for(given, train, catalog, seed)
        for name in given.recipes:
            recipe = replace(lesson.recipe, seed=seed, **CHANGES[name])
            seconds, (figure, learnt) = timed(run_once, given.work, lesson, recipe, true_of)
            figures[name].append(figure)
            if name == given.recipes[0]:
                firsts.append(("corpus" if "corpus" in learnt.relied_on else "teacher", seconds))
    sources, times = zip(*firsts, strict=True)
    means = [f"{100 * statistics.mean(own):.1f}" for own in figures.values()]
    return [dataset, " or ".join(sorted(set(sources))), *means, f"{statistics.median(times):.1f}"]


def main() -> None:
    arguments = parser(__doc__, work=True)
    arguments.add_argument("--datasets", nargs="+", help="By default every folder with a training split.")
    arguments.add_argument("--recipes", nargs="+", default=["usual"], choices=list(CHANGES))
    arguments.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments.add_argument("--shots", type=int, default=0, help="Examples for each label.")
    given = arguments.parse_args()
    datasets = given.datasets or sorted(file.parent.name for file in given.data.glob("*/train.parquet"))
    print_table(["Dataset", "Learnt from", *given.recipes, "Seconds"], (measure(given, name) for name in datasets))


if __name__ == "__main__":
    main()
