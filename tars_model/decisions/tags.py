"""Read tables of results back into arrays."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tars_model.decisions.decider import Cells, Decider, implied_last
from tars_model.decisions.scores import STATUS_NAMES


@dataclass(frozen=True)
class Tags:
    """The results of some consecutive documents, whose rows count from the first of them."""

    status: np.ndarray
    scored: Cells
    # In older parts a chosen label's score may not be among those kept; its value is then NaN.
    chosen: Cells
    # Whether each cell of `scored` was chosen.
    is_chosen: np.ndarray

    def __len__(self) -> int:
        return len(self.status)

    @classmethod
    def of_documents(cls, table: pa.Table, decider: Decider) -> Tags:
        """Read a table in the layout `documents`."""
        rows, chosen_rows = (pc.list_parent_indices(table[name]).to_numpy() for name in ("scores", "labels"))
        labels, values = pc.list_flatten(table["scores"]).flatten()
        scored = Cells(rows, _positions(labels, decider.ids), values.to_numpy())
        positions = _positions(pc.list_flatten(table["labels"]), decider.ids)
        keys = rows * len(decider.ids) + scored.positions
        chosen_keys = chosen_rows * len(decider.ids) + positions
        is_chosen = np.isin(keys, chosen_keys)
        places = pc.index_in(chosen_keys, pa.array(keys[is_chosen]))
        chosen_values = pc.take(scored.values[is_chosen], places).to_numpy(zero_copy_only=False)
        status = _positions(table["status"], pa.array(STATUS_NAMES))
        return cls(status, scored, Cells(chosen_rows, positions, chosen_values), is_chosen)

    @classmethod
    def of_pairs(cls, table: pa.Table, counts: np.ndarray, decider: Decider) -> Tags:
        """Read a table in the layout `pairs`. `counts` says how many rows each document has."""
        status = _positions(table["status"].take(np.cumsum(counts) - counts), pa.array(STATUS_NAMES))
        table = table.append_column("row", [np.repeat(np.arange(len(counts)), counts)]).drop_null()
        scored = Cells(table["row"].to_numpy(), _positions(table["label"], decider.ids), table["score"].to_numpy())
        is_chosen = table["selected"].to_numpy()
        chosen = Cells(*(column[is_chosen] for column in scored))
        return cls(status, scored, implied_last(chosen, decider.catalog.tree), is_chosen)

    def as_rivals(self, decider: Decider) -> Tags:
        """Put a tree's chosen node first, and drop its ancestors and descendants, which do not compete with it."""
        tree = decider.catalog.tree
        if not tree or decider.multi_label:
            return self
        winners = self.best[self.scored.rows].tolist()
        pairs = zip(winners, self.scored.positions.tolist(), strict=True)
        is_related = np.array([winner >= 0 and tree.are_related(winner, node) for winner, node in pairs], bool)
        order = np.lexsort((~self.is_chosen, self.scored.rows))
        kept = order[(self.is_chosen | ~is_related)[order]]
        return Tags(self.status, Cells(*(column[kept] for column in self.scored)), self.chosen, self.is_chosen[kept])

    @property
    def best(self) -> np.ndarray:
        """Return each document's first label, or -1."""
        best = np.full(len(self), -1)
        rows, firsts = np.unique(self.chosen.rows, return_index=True)
        best[rows] = self.chosen.positions[firsts]
        return best

    def label_lists(self) -> list[list[int]]:
        """Return the catalog positions of each document's labels."""
        offsets = np.searchsorted(self.chosen.rows, np.arange(len(self) + 1))
        return pa.LargeListArray.from_arrays(offsets, self.chosen.positions).to_pylist()


def _positions(values: pa.ChunkedArray, known: pa.Array) -> np.ndarray:
    return pc.index_in(values, known).to_numpy().astype(np.int64)
