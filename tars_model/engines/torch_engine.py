"""The GPU path, which also serves models that do not export, and the stock module when it is asked for."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.engines.runtime import GPU_TOKEN_BUDGET, Runtime, gpu_width_step, in_order
from tars_model.errors import TarsError
from tars_model.networks.attention import without_cudnn_attention
from tars_model.networks.loading import load_network
from tars_model.tokens.sequences import Batch, Sequences

TOKEN_BUDGETS = {"cpu": 1024, "cuda": GPU_TOKEN_BUDGET}


def to_tensors(batch: Batch, device: torch.device) -> list[torch.Tensor]:
    tensors = [torch.from_numpy(array) for array in batch]
    if device.type == "cpu":
        return [tensor.long() for tensor in tensors]
    # From pinned memory the copy does not wait for the GPU, so the next batch is built while this one runs.
    return [tensor.pin_memory().to(device, non_blocking=True).long() for tensor in tensors]


def _cast(network: torch.nn.Module, dtype: torch.dtype) -> torch.nn.Module:
    """Rotary frequencies stay in float32: a position multiplies their rounding error, so long texts would drift."""
    frequencies = {name: buffer for name, buffer in network.named_buffers(remove_duplicate=False) if "inv_freq" in name}
    network.to(dtype)
    for name, buffer in frequencies.items():
        owner, _, attribute = name.rpartition(".")
        setattr(network.get_submodule(owner), attribute, buffer)
    return network


class TorchEngine:
    def __init__(self, checkpoint: Checkpoint, max_length: int, runtime: Runtime) -> None:
        self.checkpoint = checkpoint
        self.lean_up_to = None if runtime.engine == "stock" else max_length
        self.device = torch.device(runtime.device)
        self.dtype = getattr(torch, runtime.dtype)
        self.token_budget = TOKEN_BUDGETS[runtime.device]
        self.width_step = gpu_width_step(max_length) if runtime.device == "cuda" else 1
        if runtime.device == "cpu":
            torch.set_num_threads(runtime.threads)
        self.network = _cast(load_network(checkpoint, self.lean_up_to), self.dtype).to(self.device)

    @cached_property
    def full_precision(self) -> torch.nn.Module:
        return load_network(self.checkpoint, self.lean_up_to).to(self.device)

    def run(self, sequences: Sequences, part: Callable[[Any], Any] = lambda network: network) -> np.ndarray:
        """`part` chooses what to call, given the network."""
        batches = list(sequences.plan(self.token_budget, width_step=self.width_step))
        outputs = in_order(batches, self._run(part(self.network), self._padded(sequences, batches)))
        overflowed = ~np.isfinite(outputs).reshape(len(outputs), -1).all(axis=1)
        if self.dtype != torch.float32 and overflowed.any():
            again = [rows[overflowed[rows]] for rows in batches if overflowed[rows].any()]
            outputs[np.concatenate(again)] = self._run(part(self.full_precision), self._padded(sequences, again))
        return outputs

    def run_batches(self, batches: Sequence[Batch]) -> np.ndarray:
        return self._run(self.network, batches)

    def _padded(self, sequences: Sequences, batches: list[np.ndarray]) -> Iterable[Batch]:
        return (sequences.batch(rows, self.width_step) for rows in batches)

    def _run(self, network: torch.nn.Module, batches: Iterable[Batch]) -> np.ndarray:
        # Results stay on the device until the end: fetching each would make the CPU wait for the GPU.
        with torch.inference_mode(), without_cudnn_attention():
            return torch.cat([self._forward(network, batch) for batch in batches]).cpu().numpy()

    def _forward(self, network: torch.nn.Module, batch: Batch) -> torch.Tensor:
        if len(batch.ids) == 1 or batch.ids.size <= self.token_budget:
            try:
                return network(*to_tensors(batch, self.device))
            except torch.OutOfMemoryError:
                if len(batch.ids) == 1:
                    raise TarsError(
                        f"The GPU has too little memory for one input of {batch.ids.size} tokens. "
                        "Use fewer --workers, or a smaller model."
                    ) from None
            # Out here the failed pass's tensors are free; inside the handler its traceback holds them.
            self.token_budget = batch.ids.size // 2
            torch.cuda.empty_cache()
        return torch.cat([self._forward(network, half) for half in batch.halves()])
