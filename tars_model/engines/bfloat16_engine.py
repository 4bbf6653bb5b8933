"""Runs a network in bfloat16 on a CPU that has instructions for it."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.engines.runtime import Runtime
from tars_model.engines.torch_engine import TorchEngine
from tars_model.tokens.sequences import Batch

ROW_STEP = 64


class Bfloat16Engine(TorchEngine):
    """An engine with one single-threaded stream for each core, and weights laid out once for oneDNN."""

    def __init__(self, checkpoint: Checkpoint, max_length: int, runtime: Runtime) -> None:
        super().__init__(checkpoint, max_length, runtime)
        self.threads = runtime.threads
        for layer in self.network.modules():
            if type(layer) is nn.Linear:
                packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), self.token_budget)
                layer.forward = partial(_linear, packed, layer.bias)  # type: ignore[method-assign]

    def _run(self, network: nn.Module, batches: Iterable[Batch]) -> np.ndarray:
        def run_batch(batch: Batch) -> np.ndarray:
            with torch.inference_mode():
                return self._forward(network, batch).numpy()

        try:
            with ThreadPoolExecutor(self.threads, initializer=torch.set_num_threads, initargs=(1,)) as streams:
                return np.concatenate(list(streams.map(run_batch, batches)))
        finally:
            torch.set_num_threads(self.threads)


def _linear(packed_weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    def product(rows: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(rows, packed_weight, bias, "none", [], "")

    return with_padded_rows(product, inputs)


def with_padded_rows(product: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Apply `product` to inputs whose rows are padded to a multiple of `ROW_STEP`.

    oneDNN compiles a kernel for each number of rows, which can take longer than the product itself.
    """
    rows = inputs.reshape(-1, inputs.shape[-1])
    outputs = product(nn.functional.pad(rows, (0, 0, 0, -len(rows) % ROW_STEP)))
    return outputs[: len(rows)].reshape(*inputs.shape[:-1], -1)
