"""The kinds of task. Each class says how a text gets its label among the task's own, and nothing else asks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tars_model.adapt.graph import centred, unit
from tars_model.adapt.propagation import Embedding, Evidence, example_evidence, propagate, teacher_evidence
from tars_model.adapt.recipe import Recipe
from tars_model.adapt.tree_propagation import node_centroids, propagate_to_leaves
from tars_model.catalog import Catalog
from tars_model.catalog.tree import Tree
from tars_model.training.examples import Example, target_matrix


class Task(ABC):
    """A task is a group of labels that is decided on its own. Its arrays hold positions in the catalog."""

    # Whether the teacher's answers count as evidence, and do not only check the corpus.
    learns_from_answers: ClassVar[bool] = True
    # Whether a text's nearest neighbours mostly share its label, given enough texts.
    has_close_neighbours: ClassVar[bool] = True
    # Whether fitting the head may move the labels' vectors from where `label_vectors` puts them.
    moves_label_vectors: ClassVar[bool] = True

    def __init__(self, labels: np.ndarray) -> None:
        self.labels = labels
        # The labels of which a text gets one, and those on which the teacher checks the corpus.
        self.choices = labels
        self.checked = labels

    @abstractmethod
    def infer(
        self, embedding: Embedding, examples: Sequence[Example], answers: Sequence[Example], recipe: Recipe
    ) -> np.ndarray:
        """Return each text's probability for each of `labels`. An example's or answer's `row` is that of its text."""

    def label_vectors(self, embedding: Embedding, probabilities_NC: np.ndarray, recipe: Recipe) -> np.ndarray:
        """Return a vector for each of `labels`: the centroid of its texts, in which its name counts as one text."""
        sums_CD = probabilities_NC.T @ centred(embedding.vectors_ND) + centred(embedding.names_CD)
        return unit(sums_CD[self.labels])


class ExclusiveTask(Task):
    """A task in which each text has exactly one of the labels."""

    def infer(
        self, embedding: Embedding, examples: Sequence[Example], answers: Sequence[Example], recipe: Recipe
    ) -> np.ndarray:
        """Propagate the labels from their names, the examples and the teacher's answers."""
        labels = len(embedding.names_CD)
        rows_K, true_KC = _within(self.labels, examples, target_matrix(examples, labels))
        answered = _within(self.labels, answers, target_matrix(answers, labels))
        evidence = [teacher_evidence(*answered, recipe), example_evidence(rows_K, true_KC, recipe)]
        known = Evidence(*map(np.concatenate, zip(*evidence, strict=True)))
        probabilities_NC = propagate(embedding._replace(names_CD=embedding.names_CD[self.labels]), known, recipe)
        probabilities_NC[rows_K] = true_KC
        return probabilities_NC


class TreeTask(Task):
    """A task in which each text has one leaf of a tree, and all the nodes above it."""

    # A tree has far more leaves than the teacher gives answers, and few texts for each.
    learns_from_answers = False
    has_close_neighbours = False
    # A fitted vector would forget its name, which is all that most leaves have.
    moves_label_vectors = False

    def __init__(self, tree: Tree) -> None:
        super().__init__(np.arange(len(tree.paths)))
        self.tree = tree
        self.choices = tree.leaves
        self.checked = tree.first_fork if len(tree.leaves) > 1 else tree.leaves

    def infer(
        self, embedding: Embedding, examples: Sequence[Example], answers: Sequence[Example], recipe: Recipe
    ) -> np.ndarray:
        """Propagate the leaves, and sum them upward. An example of an inner node may have any leaf under it."""
        allowed_KC = target_matrix(examples, len(self.labels))
        for number, example in enumerate(examples):
            allowed_KC[number, self.tree.below(example.labels)] = 1
        known = example_evidence(*_within(self.choices, examples, allowed_KC), recipe)
        return self.tree.summed_upward(propagate_to_leaves(embedding, known, self.tree, recipe))

    def label_vectors(self, embedding: Embedding, probabilities_NC: np.ndarray, recipe: Recipe) -> np.ndarray:
        """Return the nodes' centroids, at right angles to the corpus's mean, so that they score texts as if centred."""
        texts_ND = centred(embedding.vectors_ND)
        centroids_CD = node_centroids(texts_ND, embedding.names_CD, probabilities_NC, self.tree, recipe)
        mean_D = unit(embedding.vectors_ND.mean(0))
        return unit(centroids_CD - np.outer(centroids_CD @ mean_D, mean_D))


def tasks_of(catalog: Catalog) -> list[Task]:
    """Return the catalog's tasks."""
    if catalog.tree:
        return [TreeTask(catalog.tree)]
    return [ExclusiveTask(np.array(labels)) for labels in catalog.tasks.values()]


def _within(labels: np.ndarray, known: Sequence[Example], targets_KC: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and targets of the known texts that have one of the labels. The others say nothing about them."""
    has_one_K = targets_KC[:, labels].any(1)
    rows_K = np.array([each.row for each in known], np.int64)
    return rows_K[has_one_K], targets_KC[has_one_K][:, labels]
