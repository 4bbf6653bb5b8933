"""Describe training examples, and the labels that they refer to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tars_model.catalog import Catalog
from tars_model.decisions.judging import judged_tasks

# Each neighbour of a true grade gets this share of its target, so that a near miss costs less than a far one.
NEIGHBOUR_SHARE = 0.15
EXAMPLE_SCHEMA = pa.schema(
    [
        ("row", pa.int64()),
        ("dataset", pa.int32()),
        ("text", pa.large_string()),
        ("labels", pa.list_(pa.int32())),
        ("targets", pa.list_(pa.float32())),
    ]
)


class Example(NamedTuple):
    """One text to train on, with its labels."""

    # Unique among a run's training examples.
    row: int
    dataset: int
    text: str
    # Positions in its dataset's catalog, with P(True) for each: 1 when given, a teacher's score when distilled.
    labels: list[int]
    targets: list[float]

    @classmethod
    def all_of(cls, table: pa.Table) -> list[Example]:
        """Return the rows of a table that has EXAMPLE_SCHEMA."""
        return [cls(**row) for row in table.to_pylist()]


@dataclass(frozen=True)
class LabelSpace:
    """The catalogs of a run's datasets, numbered one after the other."""

    catalogs: Sequence[Catalog]
    # For each catalog, whether the tasks that state no type are multi-label.
    multi_label: Sequence[bool]
    template: str

    @cached_property
    def wordings(self) -> list[str]:
        """Return what the model reads for each label of each catalog."""
        return [wording for catalog in self.catalogs for wording in catalog.wordings(self.template)]

    @cached_property
    def starts(self) -> np.ndarray:
        """Return the number of each catalog's first label, and last the number of labels in all."""
        return np.concatenate([[0], np.cumsum([len(catalog) for catalog in self.catalogs])])

    @cached_property
    def is_multi(self) -> np.ndarray:
        """Return whether each label is in a task that may give a text several."""
        types = [catalog.task_types(default) for catalog, default in zip(self.catalogs, self.multi_label, strict=True)]
        return np.array(
            [own[x.task] == "multi" for own, labels in zip(types, self.catalogs, strict=True) for x in labels]
        )

    @cached_property
    def tasks(self) -> np.ndarray:
        """Return the number of each label's task. No two datasets share one."""
        numbers: dict[tuple[int, str | None], int] = {}
        keys = ((dataset, label.task) for dataset, catalog in enumerate(self.catalogs) for label in catalog)
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys])

    def of_dataset(self, dataset: int) -> np.ndarray:
        """Return the numbers of a dataset's labels."""
        return np.arange(self.starts[dataset], self.starts[dataset + 1])

    def with_near_grades(self, example: Example) -> Example:
        """Return the example with soft ordinal targets: each grade that is certain gives a share to its neighbours."""
        targets = dict(zip(example.labels, example.targets, strict=True))
        for grades in self.catalogs[example.dataset].scales.values():
            own = [grade for grade in grades if grade in targets]
            if len(own) == 1 and targets[own[0]] == 1:
                step = grades.index(own[0])
                for neighbour in (grades[at] for at in (step - 1, step + 1) if 0 <= at < len(grades)):
                    targets[neighbour] = NEIGHBOUR_SHARE
                    targets[own[0]] -= NEIGHBOUR_SHARE
        return example._replace(labels=list(targets), targets=list(targets.values()))

    def true(self, example: Example) -> np.ndarray:
        """Return the numbers of an example's true labels."""
        return self.starts[example.dataset] + np.array(example.labels, np.int64)

    def rivals(self, example: Example) -> np.ndarray:
        """Return the labels that an example can judge: those of its tasks, and in a tree none under its own."""
        labels = self.of_dataset(example.dataset)
        catalog = self.catalogs[example.dataset]
        if catalog.tree:
            return np.delete(labels, catalog.tree.below(example.labels))
        return labels[judged_tasks(catalog, [example.labels])[0, catalog.task_numbers]]


def target_matrix(examples: Sequence[Example], labels: int) -> np.ndarray:
    """Return the targets of one dataset's examples, as a matrix of examples × labels."""
    targets = np.zeros((len(examples), labels), np.float32)
    for row, example in enumerate(examples):
        targets[row, example.labels] = example.targets
    return targets
