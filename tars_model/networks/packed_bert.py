"""Trains through a stock BERT or RoBERTa encoder without showing padding to its linear layers."""

from typing import Any

import torch
from torch import Tensor, nn

from tars_model.networks.attention import finish_layer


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
    for layer in stock.encoder.layer:
        attention = layer.attention.self
        asks_for_first = first_only and layer is stock.encoder.layer[-1]
        queried = pad(states)[:, :1] if asks_for_first else states
        query = attention.query(queried)
        attended = _attention(
            by_head(query if asks_for_first else pad(query)),
            by_head(pad(attention.key(states))),
            by_head(pad(attention.value(states))),
            is_real_BL[:, None, None],
            attention.dropout.p if attention.training else 0.0,
        )
        attended = attended.transpose(1, 2).flatten(2)
        states = finish_layer(layer, attended if asks_for_first else pack(attended), queried)
    return states if first_only else pad(states)


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, dropout: float) -> Tensor:
    if query.device.type != "cpu":
        return nn.functional.scaled_dot_product_attention(query, key, value, mask, dropout)
    # On a CPU, its backward pass in bfloat16 takes longer than all the rest of a step.
    with torch.autocast("cpu", enabled=False):
        return nn.functional.scaled_dot_product_attention(query.float(), key.float(), value.float(), mask, dropout)
