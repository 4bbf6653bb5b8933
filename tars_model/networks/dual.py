"""A dual model's encoder gives one unit vector for each text or label."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from tars_model.checkpoints.card import WEIGHTS_FILE, ModelCard, Projection, Truncation
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.networks.packed_bert import packed_pass
from tars_model.networks.stock import call_stock, lean_pass, load_stock
from tars_model.quiet import quiet_libraries


class DualNetwork(nn.Module):
    """An encoder with its pooling and projections."""

    kind = "dual"

    def __init__(self, checkpoint: Checkpoint, layers: int | None = None) -> None:
        """Load the encoder, or only its first `layers`. A plain encoder gets mean pooling."""
        super().__init__()
        card = checkpoint.card.without_head()
        self.card = card if card.kind == self.kind else ModelCard(kind=self.kind, dual=card.dual)
        self.model = load_stock(checkpoint, classifier=False, layers=layers)
        self.projections = nn.Sequential(*(_Step(step, checkpoint.folder) for step in self.card.dual.projections))
        self.lean: nn.Module | None = None
        self.packs = False
        self.eval()

    def make_lean(self, max_length: int) -> None:
        """Switch to a lean pass for inputs of up to `max_length` tokens, if the architecture has one."""
        head = self.card.dual
        self.lean = lean_pass(self.model, head.pooling == ("cls",) and head.pool_prompt, max_length)

    def forward(self, ids_BL: Tensor, segments_BL: Tensor, mask_BL: Tensor, skip_B: Tensor) -> Tensor:
        """Return a unit vector for each row."""
        if self.lean is not None:
            states = self.lean(ids_BL, segments_BL, mask_BL)
        elif self.packs:
            states = packed_pass(self.model, ids_BL, segments_BL, mask_BL, first_only=False)
        else:
            states = call_stock(self.model, ids_BL, segments_BL, mask_BL).last_hidden_state
        return self.vectors_of(states, mask_BL, skip_B)

    def vectors_of(self, states_BLD: Tensor, mask_BL: Tensor, skip_B: Tensor) -> Tensor:
        """Pool, project and normalise the last layer's states."""
        pooled = torch.cat([_pool(mode, states_BLD.float(), mask_BL, skip_B) for mode in self.card.dual.pooling], -1)
        return nn.functional.normalize(self.projections(pooled).float(), dim=-1)

    def save_weights(self, folder: Path) -> None:
        """Write the encoder and its projections to a model's folder."""
        with quiet_libraries():
            self.model.save_pretrained(folder / self.card.encoder_path)
        for step, module in zip(self.card.dual.projections, self.projections, strict=True):
            if step.path:
                (folder / step.path).mkdir(parents=True, exist_ok=True)
                save_file(module.state_dict(), folder / step.path / WEIGHTS_FILE)


def _pool(mode: str, states_BLD: Tensor, mask_BL: Tensor, skip_B: Tensor) -> Tensor:
    if mode in ("cls", "lasttoken"):
        index_B = skip_B if mode == "cls" else mask_BL.sum(1) - 1
        return states_BLD[torch.arange(states_BLD.shape[0], device=index_B.device), index_B]
    indices_L = torch.arange(mask_BL.shape[1], device=mask_BL.device)
    weights_BL1 = (mask_BL * (indices_L >= skip_B[:, None])).float()[..., None]
    if mode == "max":
        return states_BLD.masked_fill(weights_BL1 == 0, -1e9).amax(1)
    if mode == "weightedmean":
        weights_BL1 = weights_BL1 * (indices_L + 1)[:, None]
    total_B1 = weights_BL1.sum(1).clamp(min=1e-9)
    return (states_BLD * weights_BL1).sum(1) / (total_B1.sqrt() if mode == "mean_sqrt_len_tokens" else total_B1)


class _Step(nn.Module):
    """A projection, with its weights named as sentence-transformers names them."""

    def __init__(self, step: Projection, folder: Path) -> None:
        super().__init__()
        self.step = step
        if step.kind in ("normalize", "truncate"):
            return
        file = folder / step.path / WEIGHTS_FILE
        weights = load_file(file) if file.exists() else torch.load(file.with_name("pytorch_model.bin"), "cpu")
        if step.kind == "layernorm":
            self.norm = nn.LayerNorm(len(weights["norm.weight"]))
        else:
            outputs, inputs = weights["linear.weight"].shape
            self.linear = nn.Linear(inputs, outputs, bias="linear.bias" in weights)
            self.activation = getattr(nn, step.activation)()
            self.residual = nn.Linear(inputs, outputs, bias=False) if "residual.weight" in weights else nn.Identity()
        self.load_state_dict(weights)

    def forward(self, vectors_BD: Tensor) -> Tensor:
        """Return the projected vectors."""
        if isinstance(self.step, Truncation):
            return vectors_BD[:, : self.step.width]
        if self.step.kind == "normalize":
            return nn.functional.normalize(vectors_BD, dim=-1)
        vectors_BD = vectors_BD.to(next(self.parameters()).dtype)
        if self.step.kind == "layernorm":
            return self.norm(vectors_BD)
        projected = self.activation(self.linear(vectors_BD))
        return projected + self.residual(vectors_BD) if self.step.residual else projected
