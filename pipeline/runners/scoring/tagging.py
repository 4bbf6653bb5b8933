"""Adds scores to a Ray dataset, inside someone else's pipeline."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import ray.data

from pipeline.inputs.candidates import CandidateColumn
from pipeline.inputs.columns import RowSizes, output_names, texts_of
from pipeline.models.scorer import Scorer
from pipeline.runners.pools import Pool
from pipeline.runners.scoring.actor_config import ActorConfig
from pipeline.runners.scoring.sizing import UnitSizer, size_pool
from pipeline.runners.scoring.work import prepare_labels
from pipeline.runners.session import on_working_nodes
from tars_model.decisions.layouts import layout_schema

# Up to this many actors reserve no CPU; a larger pool can spare one actor instead.
SMALL_POOL = 4
MOST_BLOCK_ROWS = 2048


def tag_dataset(
    dataset: ray.data.Dataset,
    scorer: Scorer,
    text_columns: list[str],
    workers: int | None,
    candidates: CandidateColumn | None = None,
    layout: str = "documents",
) -> ray.data.Dataset:
    """Return the dataset with results added lazily."""
    if schema := dataset.schema(fetch_if_missing=False):
        # Only the names: a schema from pandas has Python's types, not Arrow's.
        outer_columns = [name if name in schema.names else name.split(".")[0] for name in text_columns]
        texts_of(pa.table({name: pa.nulls(0) for name in schema.names}), outer_columns, "The dataset")
    pool = _leave_a_cpu_free(size_pool(scorer, workers), workers)
    block_rows = min(MOST_BLOCK_ROWS, UnitSizer(scorer, pool).rows(RowSizes()))
    return dataset.repartition(target_num_rows_per_block=block_rows).map_batches(
        TaggingActor,
        fn_constructor_args=(ActorConfig.pack(scorer, prepare_labels(scorer), pool), text_columns, candidates, layout),
        batch_size=block_rows,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=pool.workers, max_tasks_in_flight_per_actor=2),
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
        label_selector=on_working_nodes(),
    )


def _leave_a_cpu_free(pool: Pool, asked: int | None) -> Pool:
    """Leave a CPU for the steps before and after the actors, which keep theirs for life."""
    if asked or pool.workers <= SMALL_POOL or pool.gpus:
        return replace(pool, cpus=0)
    return replace(pool, workers=pool.workers - 1)


class TaggingActor:
    """An actor that adds the columns of a scoring run to each batch."""

    def __init__(
        self, actor_config: ActorConfig, text_columns: list[str], candidates: CandidateColumn | None, layout: str
    ) -> None:
        self.layout = layout
        self.candidates = candidates
        self.text_columns = text_columns
        self.tagger = actor_config.start()

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        ours = layout_schema(self.layout, self.tagger.encoded.catalog).names
        names = [*output_names(batch.column_names, ours), *ours]
        start = 0
        id_lists = self.candidates.of_table(batch, "The dataset") if self.candidates else None
        for chunk in self.tagger.tag(
            texts_of(batch, self.text_columns, "The dataset"), self.layout, candidates=id_lists
        ):
            yield pa.table(batch.slice(start, len(chunk.results)).columns + chunk.results.columns, names=names)
            start += len(chunk.results)
