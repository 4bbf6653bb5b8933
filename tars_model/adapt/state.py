"""What the steps work on: the state that each one replaces, and the few facts about it that decide the plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tars_model.adapt.propagation import Embedding
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.tasks import Task
from tars_model.catalog import Catalog
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.training.examples import Example


class Answer(NamedTuple):
    """An answer is what a model says of one text: its probabilities as an example, and the labels that it chose."""

    example: Example
    chosen: list[int]


def examples_of(answers: Sequence[Answer]) -> list[Example]:
    """Return the answers as examples to learn from."""
    return [answer.example for answer in answers]


@dataclass(frozen=True, kw_only=True)
class Facts:
    """The facts are all that the plan and its cost depend on, beside the recipe."""

    documents: int
    # Distinct texts of the corpus: those of the sample, and further ones for a static student.
    texts: int
    further_texts: int = 0
    examples: int = 0
    has_enough_examples: bool = False
    top_level_labels: int
    # How many labels a text chooses among, in the largest task.
    most_choices: int
    # Clusters give a text exactly one label in each task. That does not suit several labels, or a task of one.
    suits_clusters: bool = True
    has_close_neighbours: bool = True
    learns_from_answers: bool = True
    # How often the teacher reads a text to score all labels. Without a teacher it is 0.
    teacher_passes: int = 0
    # The outcomes of the check and of the contest, which are None until those steps have run.
    corpus_agrees: bool | None = None
    teacher_wins: bool | None = None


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
    # The latest model. It begins as the encoder that was given, and ends as the student.
    model: Checkpoint

    # The texts as the given encoder sees them, and as the latest one does.
    untrained: Embedding = field(default_factory=Embedding.empty)
    embedding: Embedding = field(default_factory=Embedding.empty)
    probabilities_NC: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))

    # The rows that the teacher was asked about. Its answers are to learn from, to measure by, or for the contest.
    asked: Sequence[int] = ()
    answers: Sequence[Answer] = ()
    held_out: Sequence[Answer] = ()
    answers_on_examples: Sequence[Answer] = ()
    corpus_agreement: float | None = None
    corpus_agrees: bool | None = None
    teacher_wins: bool | None = None

    # What the dual student learnt from, and the kinds of source behind that.
    taught: Sequence[Example] = ()
    relied_on: frozenset[str] = frozenset()
    static_agreement: float | None = None
    # How long the steps took, by their names.
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def unlabelled(self) -> int:
        """Return how many of the texts are the sample's."""
        return len(self.texts) - len(self.examples)

    @property
    def example_counts(self) -> dict[int, int]:
        """Return how many examples there are of each label that a text can choose."""
        labels = [label for example in self.examples for label in example.labels]
        counts_C = np.bincount(np.array(labels, np.int64), minlength=len(self.catalog))
        return {label: int(counts_C[label]) for task in self.tasks for label in task.choices.tolist()}

    def facts(self, recipe: Recipe) -> Facts:
        """Return what the plan needs to know of this state."""
        has_enough = [count >= recipe.fewest_examples for count in self.example_counts.values()]
        choices = [len(task.choices) for task in self.tasks]
        return Facts(
            documents=self.documents,
            texts=self.unlabelled,
            further_texts=len(self.further_texts),
            examples=len(self.examples),
            has_enough_examples=2 * sum(has_enough) >= len(has_enough),
            top_level_labels=len(self.catalog.roots),
            most_choices=max(choices),
            suits_clusters=not self.multi_label and min(choices) > 1,
            has_close_neighbours=all(task.has_close_neighbours for task in self.tasks),
            learns_from_answers=all(task.learns_from_answers for task in self.tasks),
            teacher_passes=self.teacher_passes,
            corpus_agrees=self.corpus_agrees,
            teacher_wins=self.teacher_wins,
        )

    def pseudo_label(self, row: int, labels: Sequence[int]) -> Example:
        """Return a text as an example of these labels, and in a tree of those above them."""
        implied = self.catalog.with_ancestors(labels)
        return Example(row, 0, self.texts[row], implied, [1.0] * len(implied))

    def infer(self, embedding: Embedding, answers: Sequence[Answer], recipe: Recipe) -> np.ndarray:
        """Return each text's probability for each label, given the examples and these answers."""
        probabilities_NC = np.zeros((len(self.texts), len(self.catalog)), np.float32)
        for task in self.tasks:
            probabilities_NC[:, task.labels] = task.infer(embedding, self.examples, examples_of(answers), recipe)
        probabilities_NC[[example.row for example in self.examples if not example.labels]] = 0
        return probabilities_NC.clip(0, 1)


def with_examples(sample: Sequence[str], examples: Sequence[Example]) -> tuple[list[str], list[Example]]:
    """Return a state's `texts` and `examples`. A text of the sample that is also an example counts as the example."""
    labelled = dict.fromkeys(example.text for example in examples)
    unlabelled = [text for text in sample if text not in labelled]
    numbered = [example._replace(row=row) for row, example in enumerate(examples, len(unlabelled))]
    return [*unlabelled, *labelled], numbered
