"""A split model reads texts and labels apart, once each, and only its top layer sees both.

There a label's first token attends to its own tokens and to the text's, as in a pair model's last layer. A linear head
on the result corrects the cosine of the two vectors. Further suffixes: C labels, S the size of a label's summary.
"""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.backends import python_native

from tars_model.checkpoints.card import HEAD_FILE
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.networks.attention import finish_layer
from tars_model.networks.dual import DualNetwork

PAIRS_AT_ONCE = 4096
# Cosines are far smaller than what a head on normalised states gives.
CORRECTION_SCALE = 0.1


class SplitNetwork(DualNetwork):
    """A dual network with shallow cross-attention in its top layer."""

    kind = "split"

    def __init__(self, checkpoint: Checkpoint, layers: int | None = None) -> None:
        super().__init__(checkpoint, layers)
        # Triton needs a C compiler. The variable that `engines.runtime` sets is too late if torch was imported first.
        python_native.triton.enabled = False  # type: ignore[attr-defined]
        self.heads = self.model.config.num_attention_heads
        self.correction = nn.Linear(self.model.config.hidden_size, 1, bias=False)
        nn.init.zeros_(self.correction.weight)
        if checkpoint.card.kind == self.kind:
            self.correction.load_state_dict(load_file(checkpoint.folder / HEAD_FILE))

    @property
    def _top(self) -> Any:
        return self.model.encoder.layer[-1]

    def summarise_labels(self, ids_BL: Tensor, segments_BL: Tensor, mask_BL: Tensor, skip_B: Tensor) -> Tensor:
        """Return each label's vector, followed by what the top layer needs of it, in a fixed size."""
        vectors, lower_BLD = self._read(ids_BL, segments_BL, mask_BL, skip_B)
        attention = self._top.attention.self
        query_BHE = self._by_head(attention.query(lower_BLD[:, 0]))
        query_BHE = query_BHE * query_BHE.shape[-1] ** -0.5
        scores_BHL = torch.einsum("bhe,blhe->bhl", query_BHE, self._by_head(attention.key(lower_BLD))).float()
        scores_BHL = scores_BHL.masked_fill(mask_BL[:, None] == 0, -torch.inf)
        values_BLHE = self._by_head(attention.value(lower_BLD)).float()
        own_BHE = torch.einsum("bhl,blhe->bhe", scores_BHL.softmax(-1), values_BLHE)
        pieces = [vectors, lower_BLD[:, 0], query_BHE.flatten(1), own_BHE.flatten(1), scores_BHL.logsumexp(-1)]
        return torch.cat([piece.float() for piece in pieces], 1)

    def read_against(
        self, labels_CS: Tensor, ids_BL: Tensor, segments_BL: Tensor, mask_BL: Tensor, skip_B: Tensor
    ) -> Tensor:
        """Return each text's vector, followed by a correction for each label."""
        vectors, lower_BLD = self._read(ids_BL, segments_BL, mask_BL, skip_B)
        attention = self._top.attention.self
        keys_BLHE = self._by_head(attention.key(lower_BLD)).float()
        values_BLHE = self._by_head(attention.value(lower_BLD)).float()
        summaries_CS = labels_CS[:, vectors.shape[1] :].to(vectors.device)
        groups = summaries_CS.split(max(1, PAIRS_AT_ONCE // len(ids_BL)))
        return torch.cat([vectors, *(self._correct(group, keys_BLHE, values_BLHE, mask_BL) for group in groups)], 1)

    def _read(self, ids_BL: Tensor, segments_BL: Tensor, mask_BL: Tensor, skip_B: Tensor) -> tuple[Tensor, Tensor]:
        """Return the vectors, and the states that enter the top layer."""
        output = self.model(input_ids=ids_BL, attention_mask=mask_BL, output_hidden_states=True)
        return self.vectors_of(output.last_hidden_state, mask_BL, skip_B), output.hidden_states[-2]

    def _correct(self, summaries_CS: Tensor, keys_BLHE: Tensor, values_BLHE: Tensor, mask_BL: Tensor) -> Tensor:
        width = self.correction.in_features
        first_CD, query_CD, own_CD, own_score_CH = summaries_CS.split([width, width, width, self.heads], 1)
        scores_BCHL = torch.einsum("che,blhe->bchl", self._by_head(query_CD), keys_BLHE)
        scores_BCHL = scores_BCHL.masked_fill(mask_BL[:, None, None] == 0, -torch.inf)
        # The label's own tokens count as one, with their summed weight.
        own_score_BCH1 = own_score_CH[None, ..., None].expand(len(mask_BL), -1, -1, -1)
        weights = torch.cat([own_score_BCH1, scores_BCHL.float()], -1).softmax(-1)
        from_text_BCHE = torch.einsum("bchl,blhe->bche", weights[..., 1:], values_BLHE)
        attended_BCD = (from_text_BCHE + weights[..., :1] * self._by_head(own_CD)).flatten(2)
        dtype = self.correction.weight.dtype
        states_BCD = finish_layer(self._top, attended_BCD.to(dtype), first_CD.to(dtype))
        return CORRECTION_SCALE * self.correction(states_BCD)[..., 0].float()

    def _by_head(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (self.heads, -1))

    def save_weights(self, folder: Path) -> None:
        """Write the encoder and the correction's head to a model's folder."""
        super().save_weights(folder)
        save_file(self.correction.state_dict(), folder / HEAD_FILE)
