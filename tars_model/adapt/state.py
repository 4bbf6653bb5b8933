"""What the steps work on: the state that each one replaces, and the few facts about it that decide the plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tars_model.adapt.embedding import Embedding
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.student import Student
from tars_model.adapt.tasks.base import Inferred, Known, Task
from tars_model.catalog import Catalog
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.training.examples import Example, target_matrix


class Answer(NamedTuple):
    """An answer is what a teacher says of one text: an example to learn from, the labels it chose, and its scores."""

    example: Example
    chosen: list[int]
    scores: Mapping[int, float]


@dataclass(frozen=True, kw_only=True)
class Facts:
    """The facts are all that the plan and its cost depend on, beside the recipe."""

    documents: int
    # Distinct texts of the corpus: those that the encoder reads, and further ones for the word models.
    texts: int
    further_texts: int = 0
    examples: int = 0
    # Whether half of the labels have a few examples, and these are not known to be only the hard cases.
    has_enough_examples: bool = False
    top_level_labels: int
    # How many labels a text chooses among, in the largest task.
    most_choices: int
    has_close_neighbours: bool = True
    # How often the teacher reads a text to score all labels. Without a teacher it is 0.
    teacher_passes: int = 0
    # Whether all tasks follow clusters by their type, and whether the check found that some do not.
    follows_clusters: bool = True
    corpus_disagrees: bool = False
    # Whether only a trained encoder can learn from the teacher, as in a tree.
    must_distil: bool = False
    # Whether tasks take their labels from different encoders, so that training one would not serve all.
    has_two_encoders: bool = False


@dataclass(frozen=True, kw_only=True)
class State:
    """The state is what has been given and learnt so far. An example's or answer's `row` is a place in `texts`."""

    catalog: Catalog
    tasks: Sequence[Task]
    multi_label: bool = False
    # The sample's texts in a random order, and then those of the examples.
    texts: Sequence[str]
    examples: Sequence[Example] = ()
    further_texts: Sequence[str] = ()
    documents: int = 0
    teacher_passes: int = 0
    teacher_refuses: bool = True
    # The latest encoder. It begins as the one that was given.
    model: Checkpoint

    # The texts as the given encoder sees them, and as the latest one does.
    untrained: Embedding = field(default_factory=Embedding.empty)
    embedding: Embedding = field(default_factory=Embedding.empty)
    # The tasks for which the student changed to the teacher's encoder. Any others keep to the given one's vectors.
    about_tone: frozenset[Task] = frozenset()

    # The rows that the teacher was asked about. Its answers are to learn from, or to measure by.
    asked: Sequence[int] = ()
    answers: Sequence[Answer] = ()
    held_out: Sequence[Answer] = ()
    corpus_agreement: float | None = None
    # The tasks whose labels the corpus's clusters do not follow.
    disagreeing: frozenset[Task] = frozenset()

    inferred: Mapping[Task, Inferred] = field(default_factory=dict)
    # It is None where training has made `model` the student.
    student: Student | None = None
    # The rows that the student learnt from, and the kinds of source behind that.
    taught: Sequence[int] = ()
    relied_on: frozenset[str] = frozenset()
    static_agreement: float | None = None
    # How long the steps took, by their names.
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def unlabelled(self) -> int:
        """Return how many of the texts are the sample's."""
        return len(self.texts) - len(self.examples)

    @property
    def probabilities_NC(self) -> np.ndarray:
        """Return each text's inferred probability for each label of the catalog. A catch-all has none yet."""
        probabilities_NC = np.zeros((len(self.texts), len(self.catalog)), np.float32)
        for task, inferred in self.inferred.items():
            probabilities_NC[:, task.choices] = inferred.probabilities_NC
        return probabilities_NC

    @property
    def example_counts(self) -> dict[int, int]:
        """Return how many examples there are of each label that a text can choose."""
        labels = [label for example in self.examples for label in example.labels]
        counts_C = np.bincount(np.array(labels, np.int64), minlength=len(self.catalog))
        choices = np.setdiff1d(np.concatenate(self.catalog.choices), [*self.catalog.catch_alls.values()])
        return {label: int(counts_C[label]) for label in choices.tolist()}

    @property
    def has_fair_examples(self) -> bool:
        """Return whether no task has found the examples to be only the hard cases."""
        return all(inferred.has_fair_examples for inferred in self.inferred.values())

    def needs_teacher(self, task: Task, recipe: Recipe) -> bool:
        """Return whether the task must be learnt from the teacher's answers."""
        is_overruled = task in self.disagreeing and recipe.rely_on == "auto"
        return bool(self.teacher_passes) and task.learns_from_answers and (is_overruled or not task.follows_clusters)

    def known(self, task: Task, recipe: Recipe) -> Known:
        """Return what the examples and the teacher say about one task."""
        true_KC = target_matrix(self.examples, len(self.catalog))
        # Among exclusive labels, an example that has only other tasks' labels says nothing about this one.
        speaks_K = true_KC[:, task.labels].any(1) | ~true_KC.any(1) | (not task.is_exclusive)
        scores_AC = np.full((len(self.answers), len(self.catalog)), np.nan, np.float32)
        for scores_C, answer in zip(scores_AC, self.answers, strict=True):
            scores_C[list(answer.scores)] = list(answer.scores.values())
        is_answered_A = ~np.isnan(scores_AC[:, task.choices]).all(1)
        return Known(
            example_rows_K=np.array([example.row for example in self.examples], np.int64)[speaks_K],
            true_KC=true_KC[speaks_K][:, task.choices],
            answer_rows_A=np.array([answer.example.row for answer in self.answers], np.int64)[is_answered_A],
            scores_AC=scores_AC[is_answered_A][:, task.choices],
            # Every text has some tone, so there a teacher refuses only an awkward wording.
            teacher_refuses=self.teacher_refuses and task not in self.about_tone,
            trusts_corpus=not self.needs_teacher(task, recipe),
            untrained=self.untrained,
        )

    def facts(self, recipe: Recipe) -> Facts:
        """Return what the plan needs to know of this state."""
        has_enough = [count >= recipe.fewest_examples for count in self.example_counts.values()]
        has_several_paths = bool(self.catalog.tree) and "multi" in self.catalog.task_types(self.multi_label).values()
        return Facts(
            documents=self.documents,
            texts=self.unlabelled,
            further_texts=len(self.further_texts),
            examples=len(self.examples),
            has_enough_examples=self.has_fair_examples and 2 * sum(has_enough) >= len(has_enough),
            top_level_labels=len(self.catalog.roots),
            most_choices=max(map(len, self.catalog.choices)),
            has_close_neighbours=all(task.has_close_neighbours for task in self.tasks),
            teacher_passes=self.teacher_passes,
            follows_clusters=all(task.follows_clusters for task in self.tasks),
            corpus_disagrees=bool(self.disagreeing) and recipe.rely_on == "auto",
            must_distil=has_several_paths or any(not task.learns_from_answers for task in self.disagreeing),
            has_two_encoders=0 < len(self.about_tone) < len(self.tasks),
        )

    def pseudo_label(self, row: int, labels: Sequence[int]) -> Example:
        """Return a text as an example of these labels, and in a tree of those above them."""
        implied = self.catalog.with_ancestors(labels)
        return Example(row, 0, self.texts[row], implied, [1.0] * len(implied))


def with_examples(sample: Sequence[str], examples: Sequence[Example]) -> tuple[list[str], list[Example]]:
    """Return a state's `texts` and `examples`. A text of the sample that is also an example counts as the example."""
    labelled = dict.fromkeys(example.text for example in examples)
    unlabelled = [text for text in sample if text not in labelled]
    numbered = [example._replace(row=row) for row, example in enumerate(examples, len(unlabelled))]
    return [*unlabelled, *labelled], numbered
