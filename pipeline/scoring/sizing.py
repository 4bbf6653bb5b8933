"""A rough cost of scoring a document, which sizes work units and pools. It never affects a result."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

from safetensors import safe_open

from pipeline.cluster.pools import Pool, cluster_limits, live_nodes, scoring_pool, totals
from pipeline.cluster.session import is_embedded
from pipeline.corpus.columns import Columns
from pipeline.corpus.files import InputFile
from pipeline.corpus.reader import read_batches
from pipeline.scoring.scorer import Scorer
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.engines.runtime import no_gpu
from tars_model.tokens.tokeniser import Tokeniser
from tars_model.tokens.windows import MOST_WINDOWS

UNIT_SECONDS = 30
MOST_UNIT_ROWS = 16_384
MOST_UNIT_BYTES = 16 << 20
MOST_UNIT_SCORES = 1 << 20
# A node takes minutes to start, so one is asked for only if each of its workers would have this much to do.
SECONDS_WORTH_A_WORKER = 300
SPARE_WORKERS = 64
# Low estimates, so that a unit stays under a minute on an old machine.
CORE_FLOPS, GPU_FLOPS = 60e9, 10e12
BYTES_PER_TOKEN, EXTRA_TOKENS = 4, 12

log = logging.getLogger("tars")


def size_pool(scorer: Scorer, workers: int | None) -> Pool:
    is_static = scorer.model.checkpoint.card.kind == "static"
    weight_bytes = sum((model.folder / file).stat().st_size for model in scorer.checkpoints for file in model.files)
    device = "cpu" if is_static else scorer.device
    nodes, limits = live_nodes(), cluster_limits()
    if device == "cuda" and not (limits or totals(nodes))["GPU"]:
        if is_embedded():
            raise no_gpu()
        log.warning("The cluster has no GPU, and no autoscaler is known to bring one. Waiting for one to join.")
    return scoring_pool(nodes, limits, workers, device, weight_bytes, threaded=not is_static)


def grown(pool: Pool, seconds_of_work: float) -> Pool:
    """On a cluster, workers that wait for the nodes which its autoscaler can bring, and room for any others."""
    if is_embedded():
        return pool
    if limits := cluster_limits():
        possible = limits["GPU"] / pool.gpus if pool.gpus else limits["CPU"] / pool.cpus
    else:
        possible = pool.workers + SPARE_WORKERS
    workers = max(pool.workers, int(min(possible, seconds_of_work / SECONDS_WORTH_A_WORKER)))
    return replace(pool, workers=workers, spare=SPARE_WORKERS)


class UnitSizer:
    def __init__(self, scorer: Scorer, pool: Pool) -> None:
        self.flops_per_token = sum(
            2 * _layer_weights(model) * (scorer.scored_per_text if model.card.kind == "pair" else 1)
            for model in scorer.checkpoints
        )
        kept = min(scorer.scored_per_text, scorer.rule.scores_kept(len(scorer.catalog)))
        self.most_rows = min(MOST_UNIT_ROWS, MOST_UNIT_SCORES // kept)
        self.most_tokens = Tokeniser.load(scorer.model.checkpoint).max_length * MOST_WINDOWS[scorer.long_text]
        self.flops_per_unit = UNIT_SECONDS * (GPU_FLOPS * pool.gpus or CORE_FLOPS * pool.threads)

    def rows(self, text_bytes: float = 500, row_bytes: float = 500) -> int:
        tokens = min(self.most_tokens, text_bytes / BYTES_PER_TOKEN + EXTRA_TOKENS)
        by_time = self.flops_per_unit / max(1, self.flops_per_token * tokens)
        return max(1, int(min(self.most_rows, by_time, MOST_UNIT_BYTES / max(1, row_bytes))))

    def rows_of(self, file: InputFile, columns: Columns) -> int:
        """Judged by the file's first rows."""
        _, table = next(read_batches(file, columns.needed, 0, min(file.rows, 256)))
        documents = columns.documents(table, file, 0)
        return self.rows(documents.columns[-1].nbytes / len(table), documents.nbytes / len(table))


def _layer_weights(checkpoint: Checkpoint) -> int:
    """The weights that each token is multiplied by."""
    count = 0
    for file in checkpoint.files:
        if file.endswith(".bin"):
            count += (checkpoint.folder / file).stat().st_size // 4
        elif file.endswith(".safetensors") and not file.startswith("labels"):
            with safe_open(checkpoint.folder / file, "np") as weights:
                names: Sequence[str] = weights.keys()
                count += sum(math.prod(weights.get_slice(name).get_shape()) for name in names if "embed" not in name)
    return count
