"""Scores by shallow cross-attention: one pass for each text, and one token through the top layer for each label."""

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tars_model.catalog import Catalog
from tars_model.classifiers.base import EncodedCatalog
from tars_model.classifiers.dual import DualClassifier
from tars_model.errors import InputError
from tars_model.tokens.sequences import TokenLists
from tars_model.training.methods import SplitTraining

if TYPE_CHECKING:
    from tars_model.engines.torch_engine import TorchEngine

# What a label adds to a text's cost, as a share of one token's way through the whole of a small encoder.
LABEL_COST = 0.15


class SplitClassifier(DualClassifier):
    """A dual model whose top layer also lets each label attend to the text's tokens."""

    embeds_texts = False
    training = SplitTraining()

    @cached_property
    def engine(self) -> "TorchEngine":
        """A torch engine, since the network has an input for the labels, which the ONNX export lacks."""
        from tars_model.engines.torch_engine import TorchEngine

        if self.runtime.dtype == "int8" and self.runtime.may_be_finer:
            self.runtime.dtype = "float32"
        if self.runtime.dtype == "int8":
            raise InputError(f"{self.checkpoint.name} is a split model, which cannot run in int8. Leave out --dtype.")
        return TorchEngine(self.checkpoint, self.tokeniser.max_length, self.runtime)

    @property
    def vector_maker(self) -> None:
        """There is none, because the top layer needs every token of a text and not only its vector."""

    def output_shape(self, encoded: EncodedCatalog) -> None:
        """Return None, because the network's inputs include the labels."""

    def export(self) -> None:
        """Cache the tokeniser. There is no network to export."""
        _ = self.tokeniser

    def flops_per_text(self, catalog: Catalog, tokens: float) -> float:
        """Estimate the cost of the encoder, and of the top layer for each label."""
        return super().flops_per_text(catalog, tokens) + LABEL_COST * len(catalog) * super().flops_per_text(catalog, 1)

    def _encode_labels(self, catalog: Catalog, template: str) -> np.ndarray:
        """Return a summary of each label, which starts with its vector."""
        wordings = self.prompter.labels(catalog.wordings(template))
        summaries = self.engine.run(wordings, lambda network: network.summarise_labels)
        vectors = super()._encode_labels(catalog, template)
        summaries[:, : vectors.shape[1]] = vectors
        return summaries

    def _cosines(self, tokens: TokenLists, labels: np.ndarray) -> np.ndarray:
        import torch

        def against_labels(network: Any) -> Any:
            return partial(network.read_against, torch.tensor(labels, device=self.engine.device))

        windows, inputs = self.prompter.windows(tokens, self.windows)
        vectors, corrections = np.hsplit(self.engine.run(inputs, against_labels), [-len(labels)])
        return windows.pool(vectors @ labels[:, : vectors.shape[1]].T + corrections)
