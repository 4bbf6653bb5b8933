"""A model's scores on a sample, as examples for a student."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.commands.adapt.sample import texts_of_examples
from pipeline.commands.score.run import run_scoring
from pipeline.models.scorer import Scorer
from pipeline.output.folder import OutputFolder
from pipeline.runners.placement import Placement
from pipeline.settings.scoring import ScoreSettings
from pipeline.storage.errors import reading_from, writing_to
from pipeline.storage.path import StoragePath
from tars_model.catalog.tree import Tree
from tars_model.decisions.decider import DecisionRule
from tars_model.training.examples import Example

KEPT_SCORES = 20
HELD_OUT_SHARE = 0.15
MOST_HELD_OUT = 2000
# Targets below this are dropped, which bounds the labels that a step must embed.
SMALLEST_TARGET = 0.02


def held_out_count(answers: int) -> int:
    return min(MOST_HELD_OUT, int(HELD_OUT_SHARE * answers))


@dataclass(frozen=True)
class TeacherLabels:
    examples: list[Example]
    # The labels that the teacher's decision chose for each.
    chosen: list[list[int]]

    def __getitem__(self, rows: slice) -> "TeacherLabels":
        return TeacherLabels(self.examples[rows], self.chosen[rows])

    def __len__(self) -> int:
        return len(self.examples)

    def split(self) -> tuple["TeacherLabels", "TeacherLabels"]:
        """Those to hold out, and those to learn from."""
        held = held_out_count(len(self))
        return self[:held], self[held:]

    def from_leaves_of(self, tree: Tree) -> "TeacherLabels":
        """These count the leaves alone. The result counts all nodes, and each has the sum of its leaves' targets."""
        examples = []
        for example in self.examples:
            targets: dict[int, float] = {}
            for leaf, target in zip(tree.leaves[example.labels].tolist(), example.targets, strict=True):
                targets |= {node: min(1, targets.get(node, 0) + target) for node in reversed(tree.paths[leaf])}
            examples.append(example._replace(labels=list(targets), targets=list(targets.values())))
        return TeacherLabels(examples, [tree.with_ancestors(tree.leaves[own].tolist()) for own in self.chosen])

    @property
    def texts(self) -> pa.Array:
        return texts_of_examples(self.examples)


def score_on_pool(
    scorer: Scorer,
    texts: pa.Array,
    folder: StoragePath,
    placement: Placement,
    candidates: list[list[str]] | None = None,
) -> TeacherLabels:
    """An ordinary scoring run in `folder`, so it uses the actor pool and carries on after a stop."""
    sample = folder / "sample.parquet"
    output = folder / "scores"
    with reading_from(sample):
        has_sample = sample.exists()
    if not has_sample:
        columns = {"id": np.arange(len(texts)), "text": texts} | ({"candidates": candidates} if candidates else {})
        pq.write_table(pa.table(columns), sink := pa.BufferOutputStream())
        with writing_to(folder), sample.whole() as partial:
            folder.make()
            partial.write(sink.getvalue())
    settings = ScoreSettings.gather(
        inputs=sample.uri,
        labels=scorer.catalog,
        output=output,
        **asdict(placement),
        track=False,
        candidates_column="candidates" if candidates else None,
    )
    run_scoring(settings, replace(scorer, rule=_rule(scorer)))
    with reading_from(output):
        parts = [entry.location.read() for entry in OutputFolder(output).parts().values()]
    scores = pa.concat_tables(pq.read_table(pa.BufferReader(part)) for part in parts)
    return _teacher_labels(scorer, texts, [scores.sort_by("id")])


def score_here(scorer: Scorer, texts: pa.Array) -> TeacherLabels:
    return _teacher_labels(scorer, texts, results_here(scorer, texts))


def results_here(scorer: Scorer, texts: pa.Array) -> Iterator[pa.Table]:
    tagger = replace(scorer, rule=_rule(scorer)).load_on_driver()
    return (chunk.results for chunk in tagger.tag(texts))


def _rule(scorer: Scorer) -> DecisionRule:
    # With several tasks, the best scores could all be of one.
    return replace(scorer.rule, top_k=KEPT_SCORES if len(scorer.catalog.tasks) == 1 else scorer.scored_per_text)


def _teacher_labels(scorer: Scorer, texts: pa.Array, results: Iterable[pa.Table]) -> TeacherLabels:
    examples = []
    chosen = []
    positions = scorer.catalog.positions
    tasks = scorer.catalog.task_numbers
    for number, row in enumerate(row for table in results for row in table.to_pylist()):
        if scorer.catalog.tree:  # its nodes' scores are no shares of one whole, so only the decision counts
            path = scorer.catalog.with_ancestors(positions[id_] for id_ in row["labels"])
            examples.append(Example(number, 0, texts[number].as_py(), path, [1.0] * len(path)))
            chosen.append(path)
        elif row["scores"]:
            labels = np.array([positions[score["label"]] for score in row["scores"]])
            targets = np.array([score["score"] for score in row["scores"]])
            for task in np.unique(tasks[labels]):
                own = tasks[labels] == task
                targets[own] = _targets(scorer, labels[own], targets[own])
            kept = targets >= SMALLEST_TARGET
            examples.append(Example(number, 0, texts[number].as_py(), labels[kept].tolist(), targets[kept].tolist()))
            chosen.append([positions[id_] for id_ in row["labels"]])
    return TeacherLabels(examples, chosen)


def _targets(scorer: Scorer, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Where one label holds, its chance is its share of the odds; a teacher's raw scores may all be low, or all high.

    A user who has set thresholds has said that the raw scores matter, so there they are kept.
    """
    best = scorer.catalog.labels[labels[0]]
    if scorer.rule.multi_label or scorer.rule.threshold or best.threshold:
        return scores
    scores = scores.clip(1e-9, 1 - 1e-7)
    odds = scores / (1 - scores)
    return odds / odds.sum()
