"""Scores added to a Ray dataset inside someone else's pipeline."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import ray.data

from pipeline.cluster.pools import Pool
from pipeline.corpus.columns import output_names, require_text
from pipeline.scoring.scorer import Scorer
from pipeline.scoring.sizing import UnitSizer, size_pool
from pipeline.scoring.worker import WorkerKit
from tars_model.texts import join_texts

# Up to this many actors reserve no CPU; a larger pool can spare one actor instead.
SMALL_POOL = 4
MOST_BLOCK_ROWS = 2048


def tag_dataset(
    dataset: ray.data.Dataset, scorer: Scorer, text_columns: list[str], workers: int | None, rows: int | None = None
) -> ray.data.Dataset:
    """`rows`, where the caller knows it, lets a small dataset spread over every actor."""
    if schema := dataset.schema(fetch_if_missing=False):
        # Only the names: a schema from pandas has Python's types, not Arrow's.
        require_text(pa.schema([(name, pa.string()) for name in schema.names]), text_columns, "The dataset")
    pool = _leave_a_cpu_free(size_pool(scorer, workers), workers)
    block_rows = min(MOST_BLOCK_ROWS, UnitSizer(scorer, pool).rows())
    if rows is not None:
        block_rows = min(block_rows, max(1, rows // (4 * pool.workers)))
    return dataset.repartition(target_num_rows_per_block=block_rows).map_batches(
        _Tagger,
        fn_constructor_args=(WorkerKit.pack(scorer, scorer.prepare(), pool), text_columns),
        batch_size=block_rows,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=pool.workers, max_tasks_in_flight_per_actor=2),
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
    )


def _leave_a_cpu_free(pool: Pool, asked: int | None) -> Pool:
    """Actors keep their CPUs for life, and the steps before and after them need a whole one to run at all."""
    if asked or pool.workers <= SMALL_POOL or pool.gpus:
        return replace(pool, cpus=0)
    return replace(pool, workers=pool.workers - 1)


class _Tagger:
    def __init__(self, kit: WorkerKit, text_columns: list[str]) -> None:
        self.encoded, self.text_columns = kit.encoded, text_columns
        self.classifier, self.decider = kit.start()

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        require_text(batch.schema, self.text_columns, "The dataset")
        ours = self.decider.schema.names
        names = [*output_names(batch.column_names, ours), *ours]
        start = 0
        for scores in self.classifier.stream(join_texts([batch[name] for name in self.text_columns]), self.encoded):
            yield pa.table(batch.slice(start, len(scores)).columns + self.decider.decide(scores).columns, names=names)
            start += len(scores)
