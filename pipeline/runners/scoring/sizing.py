"""Estimates the cost of scoring a document, to size units and pools. The estimate never affects a result."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pipeline.inputs.columns import RowSizes
from pipeline.models.scorer import Scorer
from pipeline.runners.pools import (
    FIRST_NODE_SECONDS,
    Node,
    Pool,
    cluster_limits,
    live_nodes,
    pool_on_cluster,
    scoring_pool,
    this_machine,
    totals,
)
from pipeline.runners.scoring.work import PlannedRun
from pipeline.runners.session import is_embedded
from tars_model.engines.runtime import Device, no_gpu

# If one worker would finish sooner than this, sharing the work out gains less than Ray's start costs.
SMALL_RUN_SECONDS = 60
# The time to read, decide and write a row, however cheap the model.
ROW_SECONDS = 2e-5
SCORE_SECONDS = 1e-7
UNIT_SECONDS = 30
MOST_UNIT_ROWS = 16_384
MOST_UNIT_BYTES = 16 << 20
MOST_UNIT_SCORES = 1 << 20
# A cell of the wide layout has no id beside it.
WIDE_CELLS_PER_SCORE = 4
# A node takes minutes to start, so one is asked for only if each of its workers would have this much to do.
SECONDS_WORTH_A_WORKER = 300
SPARE_WORKERS = 64
# Low estimates, so that a unit stays under a minute on an old machine.
CORE_FLOPS = 60e9
GPU_FLOPS = 10e12
BYTES_PER_TOKEN = 4
EXTRA_TOKENS = 12

log = logging.getLogger("tars")


def size_pool(scorer: Scorer, workers: int | None, most_wait: float | None = FIRST_NODE_SECONDS) -> Pool:
    """Return the scoring pool for the running Ray.

    On a cluster with no suitable node yet, wait `most_wait` seconds for one. A pool that grows later passes None.
    """
    nodes = live_nodes()
    limits = cluster_limits()
    if _device(scorer) == "cuda" and not (limits or totals(nodes))["GPU"]:
        if is_embedded():
            raise no_gpu()
        log.warning("The cluster has no GPU, and no autoscaler is known to bring one. Waiting for one to join.")
    size = partial(_pool, scorer, limits=limits, workers=workers)
    return size(nodes) if most_wait is None else pool_on_cluster(size, most_wait)


def pool_of_this_machine(scorer: Scorer) -> Pool:
    """Return the scoring pool that Ray would have on this machine alone."""
    here = this_machine(_device(scorer))
    return _pool(scorer, [here], here, None)


def is_small_run(scorer: Scorer, run: PlannedRun) -> bool:
    """Return whether a run would end too soon to earn back the time that Ray takes to start."""
    sizer = UnitSizer(scorer, pool_of_this_machine(scorer))
    seconds_a_row = {number: sizer.seconds_a_row(sizes) for number, sizes in run.row_sizes.items()}
    return sum(unit.rows * seconds_a_row[unit.file] for unit in run.plan.work) < SMALL_RUN_SECONDS


def _device(scorer: Scorer) -> Device:
    return scorer.device if scorer.model.kind.uses_gpus else "cpu"


def _pool(scorer: Scorer, nodes: Sequence[Node], limits: Node | None, workers: int | None) -> Pool:
    weight_bytes = sum((model.folder / file).stat().st_size for model in scorer.checkpoints for file in model.files)
    return scoring_pool(nodes, limits, workers, _device(scorer), weight_bytes, scorer.model.kind.uses_threads)


def with_room_to_grow(pool: Pool, seconds_of_work: float) -> Pool:
    """Return the pool with workers for the nodes that an autoscaler can bring, and room for any others."""
    if is_embedded():
        return pool
    limits = cluster_limits()
    possible = limits[pool.resource] / pool.each if limits else pool.workers + SPARE_WORKERS
    workers = max(pool.workers, int(min(possible, seconds_of_work / SECONDS_WORTH_A_WORKER)))
    return replace(pool, workers=workers, spare=SPARE_WORKERS)


class UnitSizer:
    """An estimate of how long rows take on one of a pool's workers."""

    def __init__(self, scorer: Scorer, pool: Pool, layout: str = "documents") -> None:
        self.classifier = scorer.classifier("cpu")
        self.catalog = scorer.catalog
        self.scored_per_text = self.classifier.scored_per_text(self.catalog)
        kept = min(self.scored_per_text, scorer.rule.scores_kept(len(scorer.catalog)))
        written = len(self.catalog) // WIDE_CELLS_PER_SCORE if layout == "wide" else 0
        self.most_rows = min(MOST_UNIT_ROWS, MOST_UNIT_SCORES // max(kept, written))
        self.flops_per_unit = UNIT_SECONDS * (GPU_FLOPS * pool.gpus or CORE_FLOPS * pool.threads)

    def _flops_a_row(self, sizes: RowSizes) -> float:
        tokens = sizes.text / BYTES_PER_TOKEN + EXTRA_TOKENS
        flops = self.classifier.flops_per_text(self.catalog, tokens)
        if sizes.has_vectors and (encoder := self.classifier.vector_maker):
            flops -= encoder.flops_per_text(self.catalog, tokens)
        return flops * sizes.label_share if self.classifier.cost_grows_with_labels else flops

    def seconds_a_row(self, sizes: RowSizes) -> float:
        """Return the estimated time to score a row of these sizes."""
        return (
            ROW_SECONDS
            + SCORE_SECONDS * self.scored_per_text
            + UNIT_SECONDS * self._flops_a_row(sizes) / self.flops_per_unit
        )

    def rows(self, sizes: RowSizes) -> int:
        """Return how many such rows a unit may have, within its limits of time, memory and scores."""
        by_time = self.flops_per_unit / max(1, self._flops_a_row(sizes))
        return max(1, int(min(self.most_rows, by_time, MOST_UNIT_BYTES / max(1, sizes.whole))))
