"""Holds the candidates of each text, for runs that score only some labels of each row."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tars_model.catalog.labels import Catalog
from tars_model.errors import InputError
from tars_model.tables.frames import is_missing

IdLists: TypeAlias = Iterable[Iterable[str] | None] | pa.Array | pa.ChunkedArray
ID_LISTS = pa.list_(pa.string())


class RowLabels:
    """The candidate labels of some texts, as pairs of a row and a catalog position."""

    def __init__(
        self, id_lists: IdLists, catalog: Catalog, source: object = "The candidates", first_row: int = 0
    ) -> None:
        """Look up the ids. A missing list counts as empty, and `source` and `first_row` place an error."""
        if catalog.tree:
            raise InputError("Candidates cannot be combined with a tree, whose paths need every score. Give one.")
        is_arrow = isinstance(id_lists, pa.Array | pa.ChunkedArray)
        arrow: Any = id_lists
        lists = arrow if is_arrow and arrow.type == ID_LISTS else _from_python(arrow.to_pylist() if is_arrow else arrow)
        ids = pc.list_flatten(lists)
        positions = pc.index_in(ids, pa.array(catalog.ids, pa.string()))
        self.texts = len(lists)
        self.labels = len(catalog)
        self.rows = pc.list_parent_indices(lists).to_numpy()
        if positions.null_count:
            first = pc.index(positions.is_null(), True).as_py()
            raise InputError(
                f"{source}, row {first_row + self.rows[first]:,} (counting from 0): the candidate "
                f"{ids[first].as_py()!r} is not an id in the catalog. Correct it, or add it to the catalog."
            )
        self.positions = positions.to_numpy()

    def mask(self, start: int, count: int) -> np.ndarray:
        """Return a mask of texts × labels that marks the candidates of `count` texts, from the row `start` on."""
        own = slice(*np.searchsorted(self.rows, [start, start + count]))
        is_wanted = np.zeros((count, self.labels), bool)
        is_wanted[self.rows[own] - start, self.positions[own]] = True
        return is_wanted


def _from_python(cells: Iterable[Any]) -> pa.Array:
    """Make an Arrow array of lists of ids. A lone id stands for a list of one."""
    lists = (cell if isinstance(cell, Iterable) and not isinstance(cell, str) else [cell] for cell in cells)
    return pa.array([[str(id_) for id_ in ids if not is_missing(id_)] for ids in lists], ID_LISTS)
