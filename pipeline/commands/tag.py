"""Run `tag`, which adds the columns of a scoring run to a table."""

import logging
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from pipeline.environment import tars_home
from pipeline.inputs.candidates import CandidateColumn
from pipeline.inputs.columns import describe_table, output_names, require_text, texts_of
from pipeline.models.folder import ModelFolder
from pipeline.models.scorer import Scorer
from pipeline.runners.placement import Placement
from pipeline.runners.scoring.in_memory import seconds_to_tag, tag_texts
from pipeline.runners.scoring.sizing import SMALL_RUN_SECONDS
from pipeline.settings.scoring import TagSettings
from pipeline.storage.errors import cleaning_up
from pipeline.storage.path import StoragePath
from tars_model import InputError
from tars_model.tables.frames import as_arrow, is_table, library_of

ADAPTED_FOLDER = "adapted"
log = logging.getLogger("tars")


def run_tagging(settings: TagSettings) -> Any:
    """Return the table with the columns of a scoring run added."""
    table = _as_table(settings.dataset, settings.text_column[0])
    if library_of(table) == "ray":
        from pipeline.runners.scoring.tagging import tag_dataset  # it imports Ray

        if settings.adapt:
            raise InputError("adapt=True would load a whole Ray dataset. Run `adapt` on a sample, and give its model.")
        if settings.runner == "local":
            settings.refuse_ignored("runner", because="a Ray dataset is always tagged on Ray. Give a table in memory")
        scorer = settings.scorer()
        column = _candidate_column(settings, scorer)
        return tag_dataset(table, scorer, settings.text_column, settings.workers, column, settings.layout)
    arrow = as_arrow(table)
    texts = texts_of(arrow, settings.text_column, "The table")
    scorer = _adapted_scorer(settings, arrow) if settings.adapt else settings.scorer(texts)
    column = _candidate_column(settings, scorer)
    documents = pa.table({"text": texts, **({"candidates": column.of_table(arrow, "The table")} if column else {})})
    placement = settings.placement
    if settings.runner == "auto" and seconds_to_tag(scorer, documents) < SMALL_RUN_SECONDS:
        placement = Placement("local", None)
    pieces = tag_texts(scorer, documents, placement, settings.layout)
    results = pa.concat_tables(_with_progress_bar(pieces, len(texts), settings.progress))
    return _with_results(table, arrow, results.sort_by("row").drop_columns("row"))


def _as_table(given: Any, text_column: str) -> Any:
    if is_table(given):
        return given
    if library_of(given) == "pandas":
        return given.to_frame(text_column)
    if library_of(given) == "polars":
        return given.alias(text_column).to_frame()
    if isinstance(given, list | tuple | np.ndarray | pa.Array | pa.ChunkedArray):
        return {text_column: given}
    raise InputError(f"tag takes a table or a list of texts, not a {type(given).__name__}. For files, use score.")


def _candidate_column(settings: TagSettings, scorer: Scorer) -> CandidateColumn | None:
    return CandidateColumn(settings.candidates_column, scorer.catalog) if settings.candidates_column else None


def _adapted_scorer(settings: TagSettings, table: pa.Table) -> Scorer:
    """Return a model that is adapted to the table. It is kept, so that running a cell again does not learn again."""
    from pipeline.commands.adapt import kept_model
    from pipeline.commands.adapt.cache import Cache, trim_folder
    from pipeline.commands.adapt.run import adapt_to, prepare_lesson

    catalog = settings.catalog(without=settings.none_label)
    corpus = describe_table(table, settings.text_column, "The table")
    require_text(corpus, settings.text_column)
    cache = Cache(StoragePath.of(tars_home()))
    learning = kept_model.learning_settings(settings, cache.storage / ADAPTED_FOLDER, inputs=table)
    name = kept_model.model_name(learning, kept_model.taught_content(learning, catalog))
    learning = learning.model_copy(update={"output": cache.place(ADAPTED_FOLDER, [corpus.input.fingerprint(), name])})
    if not ModelFolder(learning.output).record():
        if _is_watched(settings.progress):
            print("Learning from the table, which takes about a minute.", file=sys.stderr)
        adapt_to(prepare_lesson(learning, [corpus]), tracking="off")
        with cleaning_up(learning.output.parent):
            trim_folder(learning.output.parent)
    log.info("The adapted model is %s.", learning.output)
    return kept_model.adapted_scorer(settings, learning.output.uri, catalog)


def _is_watched(wants_progress: bool) -> bool:
    return wants_progress and (sys.stderr.isatty() or "ipykernel" in sys.modules)


def _with_progress_bar(pieces: Iterable[pa.Table], total: int, wants_progress: bool) -> Iterator[pa.Table]:
    with tqdm(total=total, unit=" documents", disable=not _is_watched(wants_progress), delay=1) as bar:
        for piece in pieces:
            bar.update(len(piece))
            yield piece


def _with_results(table: Any, arrow: pa.Table, results: pa.Table) -> Any:
    """Add the results to a pandas, Polars or `datasets` table in its own type, and to any other as Arrow."""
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
