"""Name the layouts of results, and convert to and from the wide one, which has a column of scores for each label."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tars_model.catalog import Catalog
from tars_model.decisions.decider import PAIR_SCHEMA, SCORE_TYPE, Decider, result_schema
from tars_model.errors import InputError

Layout = Literal["documents", "pairs", "wide"]
MOST_WIDE_LABELS = 10_000


def layout_schema(layout: str, catalog: Catalog) -> pa.Schema:
    """Return the result columns of a layout."""
    if layout == "pairs":
        return PAIR_SCHEMA
    return wide_schema(catalog) if layout == "wide" else result_schema(catalog)


def score_column(id_: str) -> str:
    """Return the name of a label's column."""
    return f"score_{id_}"


def _task_score_columns(catalog: Catalog) -> dict[str, str]:
    return {f"label_{task}": f"label_{task}_score" for task in catalog.tasks if task is not None}


def wide_schema(catalog: Catalog) -> pa.Schema:
    """Return the columns of the wide layout: one for each label in place of `scores`, and a score beside each task."""
    if len(catalog) > MOST_WIDE_LABELS:
        raise InputError(
            f"The catalog has {len(catalog):,} labels, and a column for each is limited to {MOST_WIDE_LABELS:,}. "
            "Use the layout documents or pairs."
        )
    beside = _task_score_columns(catalog)
    fields = []
    for field in result_schema(catalog):
        if field.name == "scores":
            fields += [pa.field(score_column(id_), pa.float32()) for id_ in sorted(catalog.ids)]
        else:
            fields += [field, pa.field(beside[field.name], pa.float32())] if field.name in beside else [field]
    return pa.schema(fields)


def widen(results: pa.Table, decider: Decider) -> pa.Table:
    """Convert results to the wide layout. A score that they lack is null."""
    labels, values = pc.list_flatten(results["scores"]).flatten()
    # One more, for a task with no label.
    matrix = np.full((len(decider.ids) + 1, len(results)), np.nan, np.float32)
    rows = pc.list_parent_indices(results["scores"]).to_numpy()
    matrix[pc.index_in(labels, decider.ids).to_numpy(), rows] = values.to_numpy()
    scores = dict(zip(map(score_column, decider.catalog.ids), matrix, strict=False))
    for task_column, name in _task_score_columns(decider.catalog).items():
        positions = pc.index_in(results[task_column], decider.ids).fill_null(-1).to_numpy()
        scores[name] = matrix[positions, np.arange(len(results))]
    schema = wide_schema(decider.catalog)
    columns = [pa.array(scores[name], from_pandas=True) if name in scores else results[name] for name in schema.names]
    return pa.Table.from_arrays(columns, schema=schema)


def score_lists(wide: pa.Table, decider: Decider) -> pa.Array:
    """Rebuild the column `scores` that a wide table was made from."""
    stored = set(wide.column_names)
    positions = np.array([at for at in decider.id_order if score_column(decider.catalog.ids[at]) in stored])
    matrix = np.stack([wide[score_column(decider.catalog.ids[at])].to_numpy() for at in positions], axis=1)
    best_first = np.argsort(-matrix, axis=1, kind="stable")
    values = np.take_along_axis(matrix, best_first, axis=1)
    is_kept = ~np.isnan(values)
    labels = decider.ids.take(positions[best_first][is_kept])
    ranked = pa.StructArray.from_arrays([labels, values[is_kept]], fields=list(SCORE_TYPE))
    return pa.ListArray.from_arrays(np.concatenate([[0], is_kept.sum(axis=1).cumsum()]).astype(np.int32), ranked)
