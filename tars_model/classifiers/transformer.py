"""Holds what the kinds of model with transformer layers share."""

import math
from collections.abc import Sequence
from functools import cached_property

from safetensors import safe_open

from tars_model.catalog.labels import Catalog
from tars_model.checkpoints.card import LABEL_VECTORS_FILE
from tars_model.classifiers.base import Classifier
from tars_model.engines.runtime import ONNX_DTYPES
from tars_model.engines.start import exported
from tars_model.tokens.english import has_english_vocabulary


class TransformerClassifier(Classifier):
    """A model whose network runs in ONNX Runtime or torch."""

    uses_gpus = True
    uses_threads = True

    @property
    def reads_only_english(self) -> bool:
        """Whether the model has one of the known English vocabularies."""
        return has_english_vocabulary(self.tokeniser.backend)

    def export(self) -> None:
        """Export the network to ONNX, if that is how it runs."""
        if self.runtime.dtype in ONNX_DTYPES:
            exported(self.checkpoint, self.tokeniser, self.runtime.dtype)

    def warm_up(self) -> None:
        """Start the engine."""
        _ = self.engine

    def flops_per_text(self, catalog: Catalog, tokens: float) -> float:
        """Estimate the cost as two operations for each weight, token and pass."""
        tokens_read = min(tokens, self.tokeniser.max_length * self.windows)
        return 2 * self._layer_weights * tokens_read * self.passes_per_text(catalog)

    @cached_property
    def _layer_weights(self) -> int:
        """How many weights each token is multiplied by."""
        count = 0
        for file in self.checkpoint.files:
            path = self.checkpoint.folder / file
            if file.endswith(".bin"):
                count += path.stat().st_size // 4
            elif file.endswith(".safetensors") and file != LABEL_VECTORS_FILE:
                with safe_open(path, "np") as weights:
                    names: Sequence[str] = weights.keys()
                    count += sum(
                        math.prod(weights.get_slice(name).get_shape()) for name in names if "embed" not in name
                    )
        return count
