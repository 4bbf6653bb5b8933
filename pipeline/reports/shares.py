"""Count the documents that have each label, and those that have none."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, hstack

from tars_model import Catalog, Status
from tars_model.decisions.tags import Tags


@dataclass(frozen=True, kw_only=True)
class TagShares:
    """What the tags of some scored documents say, with no correction. A catalog without tasks has the task ""."""

    documents: int
    # A label that none of them has is left out. In a tree, a node counts the documents under it too.
    shares: dict[str, float]
    # The share with no label, or only a catch-all.
    none: float
    none_by_task: dict[str, float]
    # Each scale's mean grade, counted from 1.
    means: dict[str, float]


class Indicators:
    """The columns of yes or no that a report counts, with a row for each document.

    There is one for each label, then "no label" for each task. The last is "no label" in any task, which is that same
    column if there is only one task.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.none_columns = {task: len(catalog) + number for number, task in enumerate(catalog.tasks)}
        self.width = len(catalog) + len(catalog.tasks) + (len(catalog.tasks) > 1)
        positions = np.setdiff1d(np.arange(len(catalog)), list(catalog.catch_alls.values()))
        # Labels × tasks, without the catch-alls.
        self.members = _ones(positions, catalog.task_numbers[positions], (len(catalog), len(catalog.tasks)))

    def _of_cells(self, rows: np.ndarray, positions: np.ndarray, is_counted: np.ndarray) -> csr_array:
        """Return the indicators of documents that have these labels. A row that is not counted is empty."""
        labels = _ones(rows, positions, (len(is_counted), len(self.catalog)))
        if tree := self.catalog.tree:
            labels = labels @ tree.descendants.T > 0
        has_none = ((labels @ self.members).toarray() == 0) & is_counted[:, None]
        if len(self.catalog.tasks) > 1:
            has_none = np.column_stack([has_none, has_none.all(1)])
        return hstack([labels, csr_array(has_none)], "csr", np.int64)

    def of_tags(self, tags: Tags) -> csr_array:
        """Return the indicators of some results. A document that could not be scored has an empty row."""
        return self._of_cells(tags.chosen.rows, tags.chosen.positions, is_scored(tags))

    def of_lists(self, labels: list[list[int]]) -> np.ndarray:
        """Return the indicators of a few documents as a dense array, given the positions of their labels."""
        rows = np.repeat(np.arange(len(labels)), list(map(len, labels)))
        positions = np.array([position for own in labels for position in own], np.int64)
        return self._of_cells(rows, positions, np.ones(len(labels), bool)).astype(bool).toarray()

    def shares(self, documents: int, counts: np.ndarray) -> TagShares:
        """Describe some documents, given the sum of their indicators."""
        shares = (counts / max(1, documents)).tolist()
        return TagShares(
            documents=documents,
            shares={id_: share for id_, share in zip(self.catalog.ids, shares, strict=False) if share},
            none=shares[-1],
            none_by_task={task or "": shares[column] for task, column in self.none_columns.items()},
            means={
                task or "": float(np.average(np.arange(1, 1 + len(grades)), weights=counts[grades]))
                for task, grades in self.catalog.scales.items()
                if counts[grades].any()
            },
        )


def is_scored(tags: Tags) -> np.ndarray:
    """Tell for each document whether it has scores."""
    return tags.status <= Status.TRUNCATED


def _ones(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(rows), np.int64), (rows, columns)), shape)
