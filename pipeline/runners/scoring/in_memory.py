"""Runs a model over texts in memory, in this process or on a pool of Ray actors."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from pipeline.inputs.columns import RowSizes
from pipeline.models.scorer import Scorer
from pipeline.runners.placement import Placement
from pipeline.runners.scoring.sizing import MOST_UNIT_BYTES, UnitSizer, pool_of_this_machine, size_pool
from pipeline.runners.scoring.work import prepare_labels
from pipeline.runners.session import ray_session
from tars_model.classifiers.tagger import Tagger

# A piece is short enough for progress to move, and a small table has enough of them to occupy a pool.
PIECE_SECONDS = 4
FEWEST_PIECES_ON_RAY = 16

# A job turns a table with the column `text` into a table with a row for each of its rows.
Job = Callable[[Tagger, pa.Table], pa.Table]


def tag_piece(tagger: Tagger, piece: pa.Table, layout: str = "documents") -> pa.Table:
    """Return the columns of a scoring run. If the piece has the column `candidates`, only those are scored."""
    candidates = piece["candidates"] if "candidates" in piece.column_names else None
    return pa.concat_tables(chunk.results for chunk in tagger.tag(piece["text"], layout, candidates=candidates))


def embed_piece(tagger: Tagger, piece: pa.Table) -> pa.Table:
    """Return the column `vector`, with each text's vector."""
    vectors = np.nan_to_num(tagger.classifier.embed(piece["text"]))
    return pa.table({"vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])})


def seconds_to_tag(scorer: Scorer, documents: pa.Table) -> float:
    """Estimate how long one worker of this machine would take to tag the documents."""
    sizes = RowSizes(text=documents["text"].nbytes / max(1, len(documents)))
    return len(documents) * UnitSizer(scorer, pool_of_this_machine(scorer)).seconds_a_row(sizes)


def tag_texts(
    scorer: Scorer, documents: pa.Table, placement: Placement, layout: str = "documents"
) -> Iterator[pa.Table]:
    """Yield the results for the column `text` in pieces, in any order. Their column `row` numbers the documents."""
    count = math.ceil(seconds_to_tag(scorer, documents) / PIECE_SECONDS)
    if not placement.is_local(is_small=True):
        count = max(count, FEWEST_PIECES_ON_RAY)
    size = max(1, len(documents) // max(1, count))
    starts = range(0, max(1, len(documents)), size)
    pieces = [documents.slice(start, size) for start in starts]
    for number, results in run_job(scorer, partial(tag_piece, layout=layout), pieces, placement):
        yield results.append_column("row", [starts[number] + np.arange(len(results))])


def run_job(
    scorer: Scorer, job: Job, pieces: Sequence[pa.Table], placement: Placement
) -> Iterator[tuple[int, pa.Table]]:
    """Yield each piece's number with the job's result for it, in any order."""
    if not pieces:
        return
    # One process keeps this machine's cores busy, so Ray pays only on a cluster or when it is asked for.
    if placement.is_local(is_small=True):
        yield from enumerate(map(partial(job, scorer.load()), pieces))
        return
    with ray_session():
        yield from _run_on_pool(scorer, job, pieces, placement.workers)


def _run_on_pool(
    scorer: Scorer, job: Job, pieces: Sequence[pa.Table], workers: int | None
) -> Iterator[tuple[int, pa.Table]]:
    import ray.data  # a run in this process never imports Ray

    from pipeline.runners.datasets import pack, rows_of, unpack, work_dataset
    from pipeline.runners.scoring.actor_config import ActorConfig

    class JobActor:
        def __init__(self, config: ActorConfig) -> None:
            self.tagger = config.start()

        def __call__(self, batch: pa.Table) -> pa.Table:
            return pack(*((number, job(self.tagger, piece)) for number, piece in unpack(batch)))

    # A pickled slice would carry the whole table that it was cut from.
    copies = [piece.take(np.arange(len(piece))) for piece in pieces]
    pool = size_pool(scorer, workers).at_most(len(pieces))
    results = work_dataset(list(enumerate(copies)), buffer_bytes=2 * MOST_UNIT_BYTES * pool.workers).map_batches(
        JobActor,
        fn_constructor_args=(ActorConfig.pack(scorer, prepare_labels(scorer), pool),),
        batch_size=1,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=pool.workers, max_tasks_in_flight_per_actor=2),
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
    )
    yield from rows_of(results, while_idle=lambda: None)
