"""These engines stand in on CPU workers whose network runs on another process's GPU.

A first pass over some texts records the network's inputs. Once the GPU has answered, a second pass replays its outputs.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from tars_model.engines.runtime import GPU_TOKEN_BUDGET, gpu_width_step, in_order
from tars_model.tokens.sequences import Batch, Sequences


def _plan(sequences: Sequences, max_length: int) -> list[np.ndarray]:
    return list(sequences.plan(GPU_TOKEN_BUDGET, width_step=gpu_width_step(max_length)))


@dataclass
class RecordingEngine:
    """An engine that keeps the batches that a GPU should run."""

    max_length: int
    output_shape: tuple[int, ...]
    # A list of batches for each call of `run`.
    batches: list[list[Batch]] = field(default_factory=list)

    def run(self, sequences: Sequences) -> np.ndarray:
        """Record the sequences as padded batches, and return zeros."""
        step = gpu_width_step(self.max_length)
        self.batches.append([sequences.batch(rows, step).narrowed() for rows in _plan(sequences, self.max_length)])
        return np.zeros((len(sequences.lengths), *self.output_shape), np.float32)


class ReplayingEngine:
    """An engine that answers each call with outputs that a GPU has already computed."""

    def __init__(self, max_length: int, outputs: Iterable[np.ndarray]) -> None:
        self.max_length = max_length
        self.outputs = iter(outputs)

    def run(self, sequences: Sequences) -> np.ndarray:
        """Return the next call's outputs, in the order of the sequences."""
        return in_order(_plan(sequences, self.max_length), next(self.outputs))
