"""`pipeline.tag`: a table with the columns of a scoring run added."""

import logging
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from tqdm import tqdm

from pipeline.environment import tars_home
from pipeline.inputs.candidates import CandidateColumn
from pipeline.inputs.columns import RowSizes, describe_table, output_names, require_text, texts_of
from pipeline.models.folder import ModelFolder
from pipeline.models.scorer import Scorer
from pipeline.runners.scoring.sizing import SMALL_RUN_SECONDS, UnitSizer, pool_of_this_machine
from pipeline.runners.session import has_cluster, ray_session
from pipeline.settings.scoring import TagSettings
from pipeline.storage.path import StoragePath
from tars_model import InputError
from tars_model.tables.frames import as_arrow, is_table, library_of

SECONDS_BETWEEN_UPDATES = 2
log = logging.getLogger("tars")


def run_tagging(settings: TagSettings) -> Any:
    table = _as_table(settings.dataset, settings.text_column[0])
    if library_of(table) == "ray":
        from pipeline.runners.scoring.tagging import tag_dataset  # it imports Ray

        if settings.adapt:
            raise InputError("adapt=True would load a whole Ray dataset. Run `adapt` on a sample, and give its model.")
        scorer = settings.scorer()
        column = _candidate_column(settings, scorer)
        return tag_dataset(table, scorer, settings.text_column, settings.workers, None, column, settings.layout)
    arrow = as_arrow(table)
    texts = texts_of(arrow, settings.text_column, "The table")
    scorer = _adapted_scorer(settings, arrow) if settings.adapt else settings.scorer()
    column = _candidate_column(settings, scorer)
    documents = pa.table({"text": texts, **({"candidates": column.of_table(arrow, "The table")} if column else {})})
    sizer = UnitSizer(scorer, pool_of_this_machine(scorer))
    seconds_a_row = sizer.seconds_a_row(RowSizes(text=texts.nbytes / max(1, len(texts))))
    if len(texts) and _uses_ray(settings, is_small=len(texts) * seconds_a_row < SMALL_RUN_SECONDS):
        pieces = _on_ray(settings, scorer, documents)
    else:
        pieces = _here(settings, scorer, documents, max(1, int(SECONDS_BETWEEN_UPDATES / seconds_a_row)))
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
    """The model is kept, so that running a notebook's cell again does not learn again."""
    from pipeline.commands.adapt.kept_model import adapted_scorer, learning_settings
    from pipeline.commands.adapt.run import adapt_to

    catalog = settings.catalog(without=settings.none_label)
    corpus = describe_table(table, settings.text_column, "The table")
    require_text(corpus, settings.text_column)
    models = StoragePath.of(tars_home() / "adapted" / corpus.input.fingerprint()[:16])
    learning = learning_settings(settings, catalog, models, inputs=[table], attach_report=False)
    if not ModelFolder(learning.output).record():
        if _is_watched(settings.progress):
            print("Learning from the table, which takes a few minutes.", file=sys.stderr)
        adapt_to(learning, [corpus], track=False)
    log.info("The adapted model is %s.", learning.output)
    return adapted_scorer(settings, learning.output.uri, catalog)


def _uses_ray(settings: TagSettings, is_small: bool) -> bool:
    """One process keeps this machine's cores busy, so by itself Ray pays only on a cluster."""
    if settings.runner != "auto":
        return settings.runner == "ray"
    return not is_small and (has_cluster() or settings.workers is not None)


def _here(settings: TagSettings, scorer: Scorer, documents: pa.Table, rows_at_once: int) -> Iterator[pa.Table]:
    tagger = scorer.load()
    tagger.classifier.chunk_rows = min(tagger.classifier.chunk_rows, rows_at_once)
    candidates = documents["candidates"] if settings.candidates_column else None
    for chunk in tagger.tag(documents["text"], settings.layout, candidates=candidates):
        yield chunk.results.append_column("row", [chunk.text_rows])


def _on_ray(settings: TagSettings, scorer: Scorer, documents: pa.Table) -> Iterator[pa.Table]:
    with ray_session():
        import ray.data

        from pipeline.runners.datasets import without_progress_bars
        from pipeline.runners.scoring.tagging import tag_dataset

        numbered = documents.append_column("row", [np.arange(len(documents))])
        column = CandidateColumn("candidates", scorer.catalog) if settings.candidates_column else None
        dataset = without_progress_bars(ray.data.from_blocks([numbered]))
        tagged = tag_dataset(dataset, scorer, ["text"], settings.workers, len(numbered), column, settings.layout)
        batches: Iterable[pa.Table] = tagged.iter_batches(batch_size=None, batch_format="pyarrow")
        yield from (batch.drop_columns(documents.column_names) for batch in batches if len(batch))


def _is_watched(wants_progress: bool) -> bool:
    return wants_progress and (sys.stderr.isatty() or "ipykernel" in sys.modules)


def _with_progress_bar(pieces: Iterable[pa.Table], total: int, wants_progress: bool) -> Iterator[pa.Table]:
    with tqdm(total=total, unit=" documents", disable=not _is_watched(wants_progress), delay=1) as bar:
        for piece in pieces:
            bar.update(len(piece))
            yield piece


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
