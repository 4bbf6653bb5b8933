"""Runs a network on CPUs with ONNX Runtime. Once the network is exported, this needs no torch."""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy as np

from tars_model.cache import cached_folder
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.engines.probes import probe_batch
from tars_model.engines.runtime import in_order
from tars_model.tokens.sequences import Batch, Sequences
from tars_model.tokens.tokeniser import Tokeniser

# Raise this whenever a network changes, so that cached exports are made again.
EXPORT_VERSION = 1
GRAPH_FILE = "model.onnx"
REFUSAL_FILE = "not-exported.txt"
# Small enough for a layer's activations to stay in a core's cache.
TOKEN_BUDGET = 512

# ONNX Runtime reports its use to its maker unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
log = logging.getLogger("tars")


class OnnxEngine:
    """An engine that runs small batches on one single-threaded stream for each core."""

    def __init__(self, graph: Path, threads: int) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # done at export
        # Its plans are per input shape, and nearly every batch has a new one.
        options.enable_mem_pattern = False
        self.session = onnxruntime.InferenceSession(str(graph), options, providers=["CPUExecutionProvider"])
        self.inputs = [node.name for node in self.session.get_inputs()]
        self.threads = threads

    @classmethod
    def start(cls, checkpoint: Checkpoint, tokeniser: Tokeniser, threads: int, dtype: str) -> OnnxEngine | None:
        """Return an engine for the model, or None if the model does not export faithfully."""
        folder = exported(checkpoint, tokeniser, dtype)
        if (folder / REFUSAL_FILE).exists():
            log.debug("%s runs in torch: %s", checkpoint.name, (folder / REFUSAL_FILE).read_text())
            return None
        try:
            return cls(folder / GRAPH_FILE, threads)
        except Exception:  # ONNX Runtime's errors share no base class
            log.debug("The export in %s is damaged, and is made again.", folder, exc_info=True)
            shutil.rmtree(folder, ignore_errors=True)
            return cls(exported(checkpoint, tokeniser, dtype) / GRAPH_FILE, threads)

    def forward(self, batch: Batch) -> np.ndarray:
        """Return the network's outputs for one batch."""
        return self.session.run(None, {name: getattr(batch, name) for name in self.inputs})[0]

    def run_batches(self, batches: Sequence[Batch]) -> np.ndarray:
        """Return the outputs for batches that another process has padded."""
        return np.concatenate([self.forward(Batch(*(array.astype(np.int64) for array in each))) for each in batches])

    def run(self, sequences: Sequences) -> np.ndarray:
        """Return the network's output for each sequence, in their order."""
        batches = list(sequences.plan(TOKEN_BUDGET))
        with ThreadPoolExecutor(self.threads) as streams:
            outputs = list(streams.map(lambda rows: self.forward(sequences.batch(rows)), batches))
        return in_order(batches, np.concatenate(outputs))


def exported(checkpoint: Checkpoint, tokeniser: Tokeniser, dtype: str = "float32") -> Path:
    """Return the cache's folder for the model's export, and export the model if it is not there."""

    def build(folder: Path) -> None:
        from tars_model.engines.onnx_export import export

        export(checkpoint, tokeniser, folder)

    plain = cached_folder(f"onnx-{checkpoint.fingerprint}-{version('onnxruntime')}-{EXPORT_VERSION}", build)
    if dtype != "int8" or (plain / REFUSAL_FILE).exists():
        return plain
    from tars_model.engines.int8 import quantise, weight_levels

    levels = weight_levels()
    sample = probe_batch(checkpoint, tokeniser, [20] * 4)
    return cached_folder(
        f"{plain.name}-int8-{levels}", lambda folder: quantise(plain / GRAPH_FILE, folder / GRAPH_FILE, sample, levels)
    )
