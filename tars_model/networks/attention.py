"""The lean passes share this attention. Heads come first, so that a head's table meets a batch in one product."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Turn off cuDNN's attention, which makes a plan for each new shape. Nearly every batch has one."""
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        yield


def split_heads(states_BLD: Tensor, heads: int, head_size: int) -> Tensor:
    """Return the states divided among the heads, with the axes HBLE."""
    return states_BLD.reshape(states_BLD.shape[0], -1, heads, head_size).permute(2, 0, 1, 3)


def padding_bias(mask_BL: Tensor, dtype: torch.dtype) -> Tensor:
    """Return what to add to attention scores so that padding gets no weight."""
    # Low enough to vanish in a softmax, and far enough from float16's limit to be added to.
    return ((1 - mask_BL).to(dtype) * -30_000.0)[None, :, None, :]


def attend(query_HBQE: Tensor, key_HBLE: Tensor, value_HBLE: Tensor, bias: Tensor, scale: float) -> Tensor:
    """Return scaled dot-product attention, with the heads joined again."""
    if torch.jit.is_tracing():
        # Spelled out, it exports to fewer ONNX nodes than the fused call does.
        scores = query_HBQE @ key_HBLE.transpose(-1, -2)
        mixed = torch.softmax((scores if scale == 1 else scores * scale) + bias, -1) @ value_HBLE
        return mixed.permute(1, 2, 0, 3).flatten(2)
    query, key, value, bias = (part.transpose(0, 1) for part in (query_HBQE, key_HBLE, value_HBLE, bias))
    return nn.functional.scaled_dot_product_attention(query, key, value, bias, scale=scale).transpose(1, 2).flatten(2)


def finish_layer(layer: nn.Module, attended_BQD: Tensor, residual_BQD: Tensor) -> Tensor:
    """Run what follows attention in a BERT-style layer, through its stock modules."""
    states = layer.get_submodule("attention.output")(attended_BQD, residual_BQD)
    return layer.get_submodule("output")(layer.get_submodule("intermediate")(states), states)
