"""Train an encoder without labels, to put each text nearer to one of its neighbours than to other texts."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.training.dual import DualMicroBatch, DualObjective
from tars_model.training.examples import LabelSpace
from tars_model.training.hyperparameters import Hyperparameters
from tars_model.training.objective import rank_and_workers

SHARPNESS = 20
# Some words are dropped, so that the encoder cannot rely only on those that two neighbours share.
DROPPED_WORDS = 0.15


class NeighbourObjective(DualObjective):
    """A contrastive loss over pairs of neighbours.

    An example's labels are pseudo-labels, which only keep texts that may belong together from being pushed apart.
    """

    def __init__(
        self, neighbour_of: Mapping[str, str], base: Checkpoint, space: LabelSpace, hyperparameters: Hyperparameters
    ) -> None:
        super().__init__(base, space, hyperparameters)
        self.neighbour_of = neighbour_of

    def forward(self, micro_batch: DualMicroBatch) -> Tensor:
        """Return this worker's share of the contrastive loss, with the batch's other texts as negatives."""
        examples = micro_batch.batch
        generator = np.random.default_rng([self.hyperparameters.seed, micro_batch.step])
        texts = [example.text for example in examples]
        texts += [self.neighbour_of[example.text] for example in examples]
        shortened = [with_words_dropped(text, generator) for text in texts]
        texts_BD, neighbours_BD = self.run(self.prompter.texts(shortened)).chunk(2)

        is_alike = [[one is not other and one.labels == other.labels for other in examples] for one in examples]
        with torch.autocast(self.device.type, enabled=False):
            logits_BB = SHARPNESS * texts_BD @ neighbours_BD.T
            logits_BB = logits_BB.masked_fill(torch.tensor(is_alike, device=self.device), -torch.inf)
            own_B = torch.arange(len(examples), device=self.device)
            loss = nn.functional.cross_entropy(logits_BB, own_B) + nn.functional.cross_entropy(logits_BB.T, own_B)
        # Each text is compared with all others, so every worker takes the whole batch.
        _, workers = rank_and_workers()
        return loss / workers


def with_words_dropped(text: str, generator: np.random.Generator) -> str:
    """Return the text with some words left out at random, but never all."""
    kept = [word for word in text.split() if generator.random() > DROPPED_WORDS]
    return " ".join(kept) or text
