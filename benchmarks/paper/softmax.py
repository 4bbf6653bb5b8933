"""The paper's baseline: an encoder with a new M-way softmax head on its first token."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tars_model.checkpoints.card import ModelCard
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.networks.packed_bert import packed_pass
from tars_model.networks.stock import load_stock
from tars_model.quiet import quiet_libraries
from tars_model.training.examples import Example, LabelSpace
from tars_model.training.hyperparameters import Hyperparameters
from tars_model.training.objective import Objective

# Chosen on rows of the training splits: a new head does better with more than a dual model's rate.
ENCODER_RATE_FACTOR = 2
HEAD_RATE = 1e-3


class _FirstToken(nn.Module):
    packs = True
    lean = None

    def __init__(self, base: Checkpoint) -> None:
        super().__init__()
        self.model = load_stock(base, classifier=False)

    def forward(self, ids_BL: Tensor, segments_BL: Tensor, mask_BL: Tensor, skip_B: Tensor) -> Tensor:
        return packed_pass(self.model, ids_BL, segments_BL, mask_BL, first_only=True)[:, 0]

    def save_weights(self, folder: Path) -> None:
        with quiet_libraries():
            self.model.save_pretrained(folder)


class SoftmaxObjective(Objective):
    """For one worker and one dataset. It saves the encoder alone, so the next task starts with a new head."""

    network: Any

    def __init__(self, base: Checkpoint, space: LabelSpace, hyperparameters: Hyperparameters) -> None:
        super().__init__(base, space, hyperparameters)
        self.network = _FirstToken(base)
        self.head = nn.Linear(self.network.model.config.hidden_size, len(space.wordings))

    def parameter_groups(self) -> list[dict[str, Any]]:
        encoder = [
            group | {"lr": ENCODER_RATE_FACTOR * self.hyperparameters.learning_rate}
            for group in super().parameter_groups()
        ]
        return [*encoder, {"params": list(self.head.parameters()), "lr": HEAD_RATE}]

    def micro_batches(self, batch: Sequence[Example], step: int) -> list[Sequence[Example]]:
        return [batch]

    def forward(self, batch: Sequence[Example]) -> Tensor:
        true = torch.tensor([example.labels[0] for example in batch], device=self.device)
        return nn.functional.nll_loss(self._log_probabilities([example.text for example in batch]), true)

    def _log_probabilities(self, texts: Sequence[str]) -> Tensor:
        return self.head(self.run(self.tokeniser.singles(self.tokeniser.encode(texts)))).float().log_softmax(1)

    def scorer(self, dataset: int) -> Callable[[Sequence[str]], Tensor]:
        return self._log_probabilities

    def card(self) -> ModelCard:
        return ModelCard(kind="encoder", max_length=self.tokeniser.max_length)
