"""A split model trains as a dual one does, with the top layer's correction added to each cosine."""

from functools import partial

import torch
from torch import Tensor

from tars_model.networks.loading import Network
from tars_model.networks.split import SplitNetwork
from tars_model.tokens.sequences import Sequences
from tars_model.training.dual import DualObjective


class SplitObjective(DualObjective):
    network_class = SplitNetwork
    network: SplitNetwork

    def adopt(self, network: Network) -> None:
        super().adopt(network)
        network.packs = False

    def compare(self, texts: Sequences, labels: Sequences, vectors_CD: Tensor | None = None) -> tuple[Tensor, Tensor]:
        summaries_CS = self.run(labels, self.network.summarise_labels)
        outputs = self.run(texts, partial(self.network.read_against, summaries_CS))
        width = outputs.shape[1] - len(summaries_CS)
        texts_BD = outputs[:, :width]
        labels_CD = summaries_CS[:, :width] if vectors_CD is None else vectors_CD
        with torch.autocast(self.device.type, enabled=False):
            return texts_BD, texts_BD @ labels_CD.T + outputs[:, width:]
