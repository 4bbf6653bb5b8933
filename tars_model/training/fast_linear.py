"""Speed up linear layers on the CPU. torch's default, MKL, runs at half of oneDNN's rate on AMD CPUs with AVX-512."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tars_model.engines.bfloat16_engine import with_padded_rows


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    """A linear layer whose forward and backward products go through oneDNN."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Return the layer's output."""
        context.save_for_backward(inputs, weight)
        return _product(inputs.contiguous(), weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the gradients of the inputs, the weight and the bias."""
        inputs, weight = context.saved_tensors
        flat = gradient.reshape(-1, len(weight)).contiguous()
        flat_inputs = inputs.reshape(-1, weight.shape[1])
        return (
            _product(flat, weight.t()).reshape(inputs.shape),
            _product(flat.t().contiguous(), flat_inputs.contiguous().t()),
            flat.sum(0) if context.needs_input_grad[2] else None,
        )


def _forward(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return _Linear.apply(inputs, layer.weight, layer.bias)


def _forward_padded(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return with_padded_rows(partial(nn.functional.linear, weight=layer.weight, bias=layer.bias), inputs)


def use_few_shapes(module: nn.Module) -> None:
    """Pad the inputs of linear layers to a few sizes, since bfloat16 on the CPU compiles a kernel for each."""
    for layer in module.modules():
        if type(layer) is nn.Linear:
            layer.forward = partial(_forward_padded, layer)  # type: ignore[method-assign]


def onednn_is_faster() -> bool:
    """Return whether this CPU has AVX-512. With AVX2 alone, MKL is a fifth faster than oneDNN."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.backends.mkldnn.is_available()


def use_onednn(module: nn.Module) -> None:
    """Run a float32 module's linear layers through oneDNN. The results are the same but for rounding."""
    for layer in module.modules():
        if type(layer) is nn.Linear:
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]
