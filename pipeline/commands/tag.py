"""`pipeline.tag`: a table with the columns of a scoring run added."""

import sys
from typing import Any

import pyarrow as pa

from pipeline.inputs.candidates import CandidateColumn
from pipeline.inputs.columns import output_names, texts_of
from pipeline.settings.scoring import TagSettings
from tars_model import InputError
from tars_model.tables.frames import as_arrow, is_table, library_of


def run_tagging(settings: TagSettings) -> Any:
    table = settings.dataset
    if not is_table(table):
        raise InputError(f"tag takes a table or a Ray dataset, not a {type(table).__name__}. For texts, use predict.")
    scorer = settings.scorer()
    column = CandidateColumn(settings.candidates_column, scorer.catalog) if settings.candidates_column else None
    if library_of(table) == "ray":
        from pipeline.runners.scoring.tagging import tag_dataset  # it imports Ray

        return tag_dataset(table, scorer, settings.text_column, settings.workers, candidates=column)
    arrow = as_arrow(table)
    texts = texts_of(arrow, settings.text_column, "The table")
    chunks = scorer.load().tag(texts, candidates=column.of_table(arrow, "The table") if column else None)
    return _with_results(table, arrow, pa.concat_tables(chunk.results for chunk in chunks))


def _with_results(table: Any, arrow: pa.Table, results: pa.Table) -> Any:
    """In the table's own type if that is of pandas, Polars or `datasets`, and otherwise in Arrow."""
    library = library_of(table)
    if library == "pandas":
        names = list(map(str, table.columns))
        renamed = {
            old: new for old, new in zip(names, output_names(names, results.column_names), strict=True) if old != new
        }
        return table.rename(columns=renamed).assign(**results.to_pandas().set_axis(table.index))
    names = [*output_names(arrow.column_names, results.column_names), *results.column_names]
    joined = pa.table(arrow.columns + results.columns, names)
    if library == "polars":
        return sys.modules["polars"].from_arrow(joined)
    return sys.modules["datasets"].Dataset(joined) if library == "datasets" else joined
