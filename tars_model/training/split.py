"""Train a split model as a dual one, with the top layer's correction added to each cosine."""

from functools import partial

import torch
from torch import Tensor

from tars_model.networks.loading import Network
from tars_model.networks.split import SplitNetwork
from tars_model.tokens.sequences import Sequences
from tars_model.training.dual import DualObjective


class SplitObjective(DualObjective):
    """The loss of a split model."""

    network_class = SplitNetwork
    network: SplitNetwork

    def adopt(self, network: Network) -> None:
        """Take the network to train, which cannot pack its batches."""
        super().adopt(network)
        network.packs = False

    def compare(self, texts: Sequences, labels: Sequences, vectors_CD: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the texts' vectors, and their corrected cosines with the labels."""
        summaries_CS = self.run(labels, self.network.summarise_labels)
        outputs = self.run(texts, partial(self.network.read_against, summaries_CS))
        width = outputs.shape[1] - len(summaries_CS)
        texts_BD = outputs[:, :width]
        labels_CD = summaries_CS[:, :width] if vectors_CD is None else vectors_CD
        with torch.autocast(self.device.type, enabled=False):
            return texts_BD, texts_BD @ labels_CD.T + outputs[:, width:]
