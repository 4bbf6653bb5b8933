"""Runs a stock DeBERTa-v2 or -v3 encoder's weights with less work than its own module does.

The stock module projects every relative position in every layer of every batch, then gathers. Here the projections are
made once and laid out by distance, so that a batch takes a slice of them and needs no gather.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

from tars_model.networks.attention import attend, finish_layer, padding_bias, split_heads


def supports(config: Any) -> bool:
    """Return whether `LeanDeberta` can run an encoder of this configuration."""
    return (
        config.model_type == "deberta-v2"
        and getattr(config, "relative_attention", False)
        and set(config.pos_att_type or ()) == {"c2p", "p2c"}
    )


class LeanDeberta(nn.Module):
    """A forward pass for scoring. With `first_only`, its last layer computes the first token alone."""

    def __init__(self, stock: Any, first_only: bool, max_length: int) -> None:
        super().__init__()
        self.embeddings = stock.embeddings
        self.conv = stock.encoder.conv
        self.first_only = first_only
        with torch.no_grad():
            relative = stock.encoder.get_rel_embedding()
            self.layers = nn.ModuleList(_Layer(layer, relative, max_length) for layer in stock.encoder.layer)

    def forward(self, ids_BL: Tensor, segments_BL: Tensor, mask_BL: Tensor) -> Tensor:
        """Return the last layer's states."""
        has_segments = self.embeddings.config.type_vocab_size > 1
        states = embedded = self.embeddings(ids_BL, segments_BL if has_segments else None, mask=mask_BL)
        bias = padding_bias(mask_BL, states.dtype)
        for number, layer in enumerate(self.layers, 1):
            convolves = number == 1 and self.conv is not None
            states = layer(states, bias, self.first_only and number == len(self.layers) and not convolves)
            if convolves:
                states = self.conv(embedded, states, mask_BL)
        return states


class _Layer(nn.Module):
    position_keys: Tensor
    position_queries: Tensor

    def __init__(self, stock: Any, relative: Tensor, max_length: int) -> None:
        super().__init__()
        attention = stock.attention.self
        self.stock = stock
        self.middle = max_length
        self.shape = (attention.num_attention_heads, attention.attention_head_size)
        scale = (3 * attention.attention_head_size) ** -0.5
        self.query = copy.deepcopy(attention.query_proj)
        self.query.weight *= scale
        self.query.bias *= scale

        def by_distance(projection: nn.Module, distances: Tensor) -> Tensor:
            return (
                projection(relative)[_rows_of(distances, attention)]
                .reshape(-1, *self.shape)
                .permute(1, 2, 0)
                .contiguous()
            )

        shared = attention.share_att_key
        ahead = torch.arange(-max_length, max_length)
        keys = by_distance(attention.key_proj if shared else attention.pos_key_proj, -ahead)
        queries = by_distance(attention.query_proj if shared else attention.pos_query_proj, ahead)
        self.register_buffer("position_keys", keys)
        self.register_buffer("position_queries", queries * scale)

    def forward(self, states_BLD: Tensor, bias: Tensor, first_only: bool) -> Tensor:
        """Return the layer's output states."""
        attention = self.stock.attention.self
        length = states_BLD.shape[1]
        queried = states_BLD[:, :1] if first_only else states_BLD
        query = split_heads(self.query(queried), *self.shape)
        key = split_heads(attention.key_proj(states_BLD), *self.shape)
        value = split_heads(attention.value_proj(states_BLD), *self.shape)
        if first_only:
            ahead = self.position_keys[:, None, :, self.middle : self.middle + length]
            behind = self.position_queries[:, None, :, self.middle - length + 1 : self.middle + 1].flip(-1)
            bias = query @ ahead + (key * behind.transpose(-1, -2)).sum(-1)[:, :, None] + bias
        else:
            to_positions = self._relative(query, self.position_keys)
            bias = to_positions + self._relative(key, self.position_queries).transpose(-1, -2) + bias
        return finish_layer(self.stock, attend(query, key, value, bias, 1), queried)

    def _relative(self, states_HBLE: Tensor, table: Tensor) -> Tensor:
        length = states_HBLE.shape[2]
        return _times_distances(states_HBLE, table[..., self.middle - length : self.middle + length], *self.shape)


def _rows_of(distances: Tensor, attention: Any) -> Tensor:
    """Return the row of the relative embeddings that stands for each distance."""
    if attention.position_buckets > 0:
        distances = make_log_bucket_position(distances, attention.position_buckets, attention.max_relative_positions)
    return (distances.long() + attention.pos_ebd_size).clamp(0, 2 * attention.pos_ebd_size - 1)


def _times_distances(states_HBLE: Tensor, table: Tensor, heads: int, head_size: int) -> Tensor:
    """Return a tensor whose [h, b, i, j] is token i times the entry for j - i, in a table of distances from -L up."""
    rows = states_HBLE.shape[1]
    length = states_HBLE.shape[2]
    products = states_HBLE.reshape(heads, -1, head_size) @ table
    # Reading rows of 2L as rows of 2L - 1 shifts each one place further than the row above it.
    shifted = products.reshape(heads, rows, -1)[..., length:]
    return shifted.reshape(heads, rows, length, -1)[..., :length]


def position_scores(attention: Any, relative: Tensor, query_BHLE: Tensor, key_BHLE: Tensor) -> Tensor:
    """Return a layer's unscaled scores for relative positions, in a way that can be trained through.

    Only the distances that occur are projected. The stock module multiplies each token by all, and repeats their table
    for each text, which is half of its time on short texts.
    """
    _, heads, length, head_size = key_BHLE.shape
    ahead = torch.arange(-length, length + 1, device=relative.device)
    embedded = attention.pos_dropout(relative[_rows_of(ahead, attention)])

    def scores(states_BHLE: Tensor, projection: nn.Module, distances: Tensor) -> Tensor:
        table = projection(distances[:-1]).view(-1, heads, head_size).permute(1, 2, 0)
        return _times_distances(states_BHLE.transpose(0, 1), table, heads, head_size).transpose(0, 1)

    shared = attention.share_att_key
    to_positions = scores(query_BHLE, attention.key_proj if shared else attention.pos_key_proj, embedded.flip(0))
    from_positions = scores(key_BHLE, attention.query_proj if shared else attention.pos_query_proj, embedded)
    return to_positions + from_positions.transpose(-1, -2)
