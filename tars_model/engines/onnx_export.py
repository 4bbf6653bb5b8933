"""Exports a network to ONNX, and keeps the export only if it agrees with the stock module."""

import logging
from pathlib import Path

import numpy as np
import torch

from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.engines.onnx_engine import GRAPH_FILE, REFUSAL_FILE, OnnxEngine
from tars_model.errors import first_line
from tars_model.networks.loading import load_network
from tars_model.quiet import quiet_libraries
from tars_model.tokens.sequences import Batch, TokenLists
from tars_model.tokens.tokeniser import Tokeniser

# A score moves by at most a quarter of what its logit does.
TOLERANCE = 4e-4
LONGEST_PROBE = 1024
_PROBE_TEXT = "The quick review of 12 orders found that two parcels arrived late, and one was damaged. "

log = logging.getLogger("tars")


def export(checkpoint: Checkpoint, tokeniser: Tokeniser, folder: Path) -> None:
    network = load_network(checkpoint)
    probes = _probes(checkpoint, tokeniser)
    with torch.no_grad(), quiet_libraries():
        expected = [network(*map(torch.from_numpy, probe)).numpy() for probe in probes]
        network.make_lean(tokeniser.max_length)
        try:
            torch.onnx.export(
                network,
                tuple(map(torch.from_numpy, probes[0])),
                str(folder / GRAPH_FILE),
                input_names=list(Batch._fields),
                output_names=["output"],
                dynamic_axes={name: {0: "rows", 1: "tokens"} for name in ("ids", "segments", "mask")}
                | {"skip": {0: "rows"}, "output": {0: "rows"}},
                opset_version=17,
                dynamo=False,
            )
            engine = OnnxEngine(folder / GRAPH_FILE, threads=1)
            for probe, outputs in zip(probes, expected, strict=True):
                difference = np.abs(engine.forward(probe) - outputs).max()
                if not difference <= TOLERANCE:
                    raise ValueError(f"its export is off by {difference:.2g} on inputs of shape {probe.ids.shape}")
        except (OSError, MemoryError):
            raise  # says nothing about the model, so it must not be remembered
        except Exception as error:  # tracing fails in many ways, and torch can still run the model
            for file in folder.iterdir():
                file.unlink()
            (folder / REFUSAL_FILE).write_text(first_line(error))
            log.warning("%s runs in torch, which is slower than ONNX Runtime: %s", checkpoint.name, first_line(error))


def _probes(checkpoint: Checkpoint, tokeniser: Tokeniser) -> list[Batch]:
    """The batch to trace, then other shapes: tracing can freeze a length, or a branch taken only with padding."""
    longest = min(tokeniser.max_length, LONGEST_PROBE)
    words = np.resize(tokeniser.encode([_PROBE_TEXT]).flat(), longest)
    batches = []
    for lengths in [[9, 4], [1], [6, 6, 6], [3, 27, 14, 8, 20], [longest]]:
        if tokeniser.pad_id is None:
            lengths = [max(lengths)] * len(lengths)
        texts = TokenLists.of([np.roll(words, row)[:length].tolist() for row, length in enumerate(lengths)])
        if checkpoint.card.pair:
            labels = TokenLists.of([words[:2].tolist()] * len(lengths))
            sequences, _ = tokeniser.pairs(texts, labels, checkpoint.card.pair.label_first)
        else:
            sequences, _ = tokeniser.singles(texts)
        batches.append(sequences.batch(np.arange(len(lengths))))
    return batches
