"""Exports a network to ONNX, and keeps the export only if it agrees with the stock module."""

import errno
import logging
import os
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.engines.onnx_engine import GRAPH_FILE, REFUSAL_FILE, OnnxEngine
from tars_model.engines.probes import probe_batches
from tars_model.errors import first_line
from tars_model.networks.loading import load_network
from tars_model.quiet import quiet_libraries
from tars_model.tokens.sequences import Batch
from tars_model.tokens.tokeniser import Tokeniser

# A score moves by at most a quarter of what its logit does.
TOLERANCE = 4e-4
FULL_DISK_BYTES = 1 << 20

log = logging.getLogger("tars")


def export(checkpoint: Checkpoint, tokeniser: Tokeniser, folder: Path) -> None:
    """Write the model's graph to `folder`, or else a file that says why it cannot be exported."""
    network = load_network(checkpoint)
    probes = probe_batches(checkpoint, tokeniser)
    with torch.no_grad(), quiet_libraries():
        expected = [network(*map(torch.from_numpy, probe)).numpy() for probe in probes]
        network.make_lean(tokeniser.max_length)
        traced = folder / "traced" / GRAPH_FILE
        traced.parent.mkdir()
        try:
            torch.onnx.export(
                network,
                tuple(map(torch.from_numpy, probes[0])),
                str(traced),
                input_names=list(Batch._fields),
                output_names=["output"],
                dynamic_axes={name: {0: "rows", 1: "tokens"} for name in ("ids", "segments", "mask")}
                | {"skip": {0: "rows"}, "output": {0: "rows"}},
                opset_version=17,
                dynamo=False,
            )
            _optimise(traced, folder)
            engine = OnnxEngine(folder / GRAPH_FILE, threads=1)
            for probe, outputs in zip(probes, expected, strict=True):
                difference = np.abs(engine.forward(probe) - outputs).max()
                if not difference <= TOLERANCE:
                    raise ValueError(f"its export is off by {difference:.2g} on inputs of shape {probe.ids.shape}")
        except (OSError, MemoryError):
            raise  # says nothing about the model, so it must not be remembered
        except Exception as error:  # tracing fails in many ways, and torch can still run the model
            if shutil.disk_usage(folder).free < FULL_DISK_BYTES:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
            shutil.rmtree(folder)
            folder.mkdir()
            (folder / REFUSAL_FILE).write_text(first_line(error))
            log.warning("%s runs in torch, which is slower than ONNX Runtime: %s", checkpoint.name, first_line(error))


def _optimise(traced: Path, folder: Path) -> None:
    """Fuse the graph once, and keep its weights in a file that workers map and share instead of parsing."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # The highest level whose result does not depend on the CPU.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / GRAPH_FILE)
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    onnxruntime.InferenceSession(str(traced), options, providers=["CPUExecutionProvider"])
    shutil.rmtree(traced.parent)
