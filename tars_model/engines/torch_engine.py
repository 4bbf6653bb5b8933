"""Runs a network in torch: on GPUs, for models that do not export, and when the stock module is asked for."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.engines.runtime import GPU_TOKEN_BUDGET, OVERFLOW_WARNING, Runtime, gpu_width_step, in_order
from tars_model.errors import TarsError
from tars_model.networks.attention import without_cudnn_attention
from tars_model.networks.loading import Network, load_network
from tars_model.tokens.sequences import Batch, Sequences

TOKEN_BUDGETS = {"cpu": 1024, "cuda": GPU_TOKEN_BUDGET}
log = logging.getLogger("tars")


def to_tensors(batch: Batch, device: torch.device) -> list[torch.Tensor]:
    """Return a batch's arrays as tensors on the device."""
    tensors = [torch.from_numpy(array) for array in batch]
    if device.type == "cpu":
        return [tensor.long() for tensor in tensors]
    # From pinned memory the copy does not wait for the GPU, so the next batch is built while this one runs.
    return [tensor.pin_memory().to(device, non_blocking=True).long() for tensor in tensors]


def _cast(network: Network, dtype: torch.dtype) -> None:
    """Cast a float32 network in place, but for the parts that need full precision."""
    # A position multiplies the rounding error of rotary frequencies, so long texts would drift.
    exact = ["inv_freq"]
    if dtype == torch.float16:
        # These overflow in float16, which T5 then hides by clamping.
        exact += [f".{module}." for module in network.model._keep_in_fp32_modules or ()]
    for name, tensor in [*network.named_parameters(), *network.named_buffers()]:
        if tensor.is_floating_point() and not any(part in name for part in exact):
            tensor.data = tensor.data.to(dtype)


class TorchEngine:
    """An engine that runs a network in torch, and halves its batches when memory runs out."""

    def __init__(self, checkpoint: Checkpoint, max_length: int, runtime: Runtime) -> None:
        self.checkpoint = checkpoint
        self.runtime = runtime
        self.lean_up_to = None if runtime.engine == "stock" else max_length
        self.device = torch.device(runtime.device)
        self.token_budget = TOKEN_BUDGETS[runtime.device]
        self.width_step = gpu_width_step(max_length) if runtime.device == "cuda" else 1
        if runtime.device == "cpu":
            torch.set_num_threads(runtime.threads)
        self._load(runtime.dtype)

    def _load(self, dtype: str) -> None:
        self.dtype = dtype
        self.network = load_network(self.checkpoint, self.lean_up_to)
        _cast(self.network, getattr(torch, dtype))
        self.network.to(self.device)

    def run(self, sequences: Sequences, part: Callable[[Any], Any] = lambda network: network) -> np.ndarray:
        """Return the network's output for each sequence. `part` chooses what to call, given the network.

        Inputs that overflow in float16 are run again in float32, and later ones in a type that has the range.
        """
        batches = list(sequences.plan(self.token_budget, width_step=self.width_step))
        outputs = in_order(batches, self._run(part(self.network), self._padded(sequences, batches)))
        overflowed = ~np.isfinite(outputs).reshape(len(outputs), -1).all(axis=1)
        if self.dtype != "float16" or not overflowed.any():
            return outputs
        again = [rows[overflowed[rows]] for rows in batches if overflowed[rows].any()]
        self._load("float32")
        outputs[np.concatenate(again)] = self._run(part(self.network), self._padded(sequences, again))
        if np.isfinite(outputs[overflowed]).any():  # otherwise float16 was not at fault
            self._leave_float16()
        self._load(self.runtime.dtype)
        return outputs

    def _leave_float16(self) -> None:
        lacks_bfloat16 = self.device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
        self.runtime.dtype = "float32" if lacks_bfloat16 else self.runtime.dtype_after_overflow
        self.runtime.has_overflowed = True
        log.warning(OVERFLOW_WARNING, self.runtime.dtype)

    def run_batches(self, batches: Sequence[Batch]) -> np.ndarray:
        """Return the outputs for batches that another process has padded. Overflows are left to the caller."""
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
