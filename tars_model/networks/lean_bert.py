"""Runs a stock BERT or RoBERTa encoder's weights with less work than its own module does."""

from typing import Any

import torch
from torch import Tensor, nn

from tars_model.networks.attention import attend, finish_layer, padding_bias, split_heads

MODEL_TYPES = {"bert", "roberta", "xlm-roberta", "camembert"}


def supports(config: Any) -> bool:
    """Return whether `LeanBert` can run an encoder of this configuration."""
    is_absolute = getattr(config, "position_embedding_type", "absolute") == "absolute"
    return config.model_type in MODEL_TYPES and is_absolute and not getattr(config, "is_decoder", False)


class LeanBert(nn.Module):
    """A forward pass for scoring. With `first_only`, its last layer computes the first token alone."""

    def __init__(self, stock: Any, first_only: bool) -> None:
        super().__init__()
        config = stock.config
        self.embeddings = stock.embeddings
        self.layers = stock.encoder.layer
        self.first_only = first_only
        self.shape = (config.num_attention_heads, config.hidden_size // config.num_attention_heads)
        self.first_position = 0 if config.model_type == "bert" else config.pad_token_id + 1
        self.has_segments = config.type_vocab_size > 1

    def forward(self, ids_BL: Tensor, segments_BL: Tensor, mask_BL: Tensor) -> Tensor:
        """Return the last layer's states."""
        embed = self.embeddings
        positions_L = torch.arange(ids_BL.shape[1], device=ids_BL.device) + self.first_position
        segments = embed.token_type_embeddings(segments_BL) if self.has_segments else embed.token_type_embeddings.weight
        states = embed.LayerNorm(embed.word_embeddings(ids_BL) + segments + embed.position_embeddings(positions_L))
        bias = padding_bias(mask_BL, states.dtype)
        for number, layer in enumerate(self.layers, 1):
            # A head that reads the first token needs no other from the last layer.
            queried = states[:, :1] if self.first_only and number == len(self.layers) else states
            attention = layer.attention.self
            query = split_heads(attention.query(queried), *self.shape)
            key = split_heads(attention.key(states), *self.shape)
            value = split_heads(attention.value(states), *self.shape)
            states = finish_layer(layer, attend(query, key, value, bias, self.shape[1] ** -0.5), queried)
        return states
