"""Define the losses of a model that compares vectors, and the head that turns a cosine into a probability."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from tars_model.checkpoints.card import DualHead

RANKING_SCALE = 8.0


class CosineHead(nn.Module):
    """A head whose logit is scale × (cosine - midpoint).

    In this form the two barely interact, so both are learnt in a few steps.
    """

    def __init__(self, scale: float, midpoint: float) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.tensor(math.log(scale)))
        self.midpoint = nn.Parameter(torch.tensor(midpoint))

    def forward(self, cosines: Tensor) -> Tensor:
        """Return the logits of these cosines."""
        return self.log_scale.exp() * (cosines - self.midpoint)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return the optimiser's groups, each with a learning rate of its own."""
        return [
            {"params": [self.log_scale], "lr": 0.01, "weight_decay": 0.0},
            {"params": [self.midpoint], "lr": 0.005, "weight_decay": 0.0},
        ]

    def written_into(self, head: DualHead) -> DualHead:
        """Return a card's head with this scale and bias."""
        scale = self.log_scale.exp().item()
        return replace(head, scale=scale, bias=-scale * self.midpoint.item())


def ranking_loss(cosines_BC: Tensor, targets_BC: Tensor, weights_BC: Tensor) -> Tensor:
    """Return the cross-entropy over the candidates, which teaches which label is best.

    A candidate stands for as many labels as its weight.
    """
    logits = RANKING_SCALE * cosines_BC + weights_BC.clamp(min=1e-30).log()
    shares = targets_BC / targets_BC.sum(1, keepdim=True).clamp(min=1)
    return -(shares * logits.log_softmax(1)).sum(1)


def truth_loss(logits_BC: Tensor, targets_BC: Tensor, weights_BC: Tensor) -> Tensor:
    """Return the candidates' summed binary cross-entropy, which teaches whether each label holds by itself."""
    return nn.functional.binary_cross_entropy_with_logits(logits_BC, targets_BC, weights_BC, reduction="none").sum(1)
