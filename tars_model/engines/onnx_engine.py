"""Runs a network on CPUs with ONNX Runtime. Once the network is exported, this needs no torch."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tars_model.engines.runtime import in_order
from tars_model.tokens.sequences import Batch, Sequences

GRAPH_FILE = "model.onnx"
REFUSAL_FILE = "not-exported.txt"
# Small enough for a layer's activations to stay in a core's cache.
TOKEN_BUDGET = 512

# ONNX Runtime reports its use to its maker unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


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
