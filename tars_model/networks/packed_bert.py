"""Trains through a stock BERT, RoBERTa or DeBERTa encoder without showing padding to its linear layers."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tars_model.networks import lean_bert, lean_deberta
from tars_model.networks.attention import finish_layer


def can_pack(config: Any) -> bool:
    """Return whether `packed_pass` can run an encoder of this configuration."""
    return lean_bert.supports(config) or (lean_deberta.supports(config) and not getattr(config, "conv_kernel_size", 0))


def packed_pass(stock: Any, ids_BL: Tensor, segments_BL: Tensor, mask_BL: Tensor, first_only: bool) -> Tensor:
    """Return the last layer's states, with zeros for padding, or with `first_only` those of the first token."""
    config = stock.config
    rows, length = ids_BL.shape
    is_real_BL = mask_BL.bool()
    indices_T = is_real_BL.flatten().nonzero()[:, 0]

    def pack(states_BLD: Tensor) -> Tensor:
        return states_BLD.flatten(0, 1).index_select(0, indices_T)

    def pad(states_TD: Tensor) -> Tensor:
        padded = states_TD.new_zeros(rows * length, states_TD.shape[1])
        return padded.index_copy_(0, indices_T, states_TD).view(rows, length, -1)

    def by_head(states_BLD: Tensor) -> Tensor:
        return states_BLD.unflatten(2, (config.num_attention_heads, -1)).transpose(1, 2)

    segments_BL = segments_BL if config.type_vocab_size > 1 else torch.zeros_like(segments_BL)
    states = pack(stock.embeddings(input_ids=ids_BL, token_type_ids=segments_BL))
    relative = stock.encoder.get_rel_embedding() if lean_deberta.supports(config) else None
    padding = states.new_zeros(rows, 1, 1, length).masked_fill(~is_real_BL[:, None, None], -torch.inf)
    for layer in stock.encoder.layer:
        attention = layer.attention.self
        names = ("query", "key", "value") if relative is None else ("query_proj", "key_proj", "value_proj")
        query, key, value = (by_head(pad(attention.get_submodule(name)(states))) for name in names)
        bias = padding
        scale = query.shape[-1] ** -0.5
        if relative is not None:
            scale /= 3**0.5  # a score is the sum of three products
            bias = padding.add(lean_deberta.position_scores(attention, relative, query, key), alpha=scale)
        asks_for_first = first_only and layer is stock.encoder.layer[-1]
        if asks_for_first:
            query, bias, states = query[:, :, :1], bias[:, :, :1], pad(states)[:, :1]
        attended = _attention(query, key, value, bias, attention.dropout.p if attention.training else 0.0, scale)
        attended = attended.transpose(1, 2).flatten(2)
        states = finish_layer(layer, attended if asks_for_first else pack(attended), states)
    return states if first_only else pad(states)


def _attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, dropout: float, scale: float) -> Tensor:
    attend = partial(nn.functional.scaled_dot_product_attention, dropout_p=dropout, scale=scale)
    if query.device.type != "cpu":
        return attend(query, key, value, bias.to(query.dtype))
    # On a CPU, its backward pass in bfloat16 takes longer than all the rest of a step.
    with torch.autocast("cpu", enabled=False):
        return attend(query.float(), key.float(), value.float(), bias.float())
