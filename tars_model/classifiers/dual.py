"""One pass for each text, whatever the size of the catalog."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from safetensors.numpy import load_file

from tars_model.catalog import Catalog
from tars_model.checkpoints.card import LABEL_VECTORS_FILE
from tars_model.classifiers.base import ChunkScores, Classifier
from tars_model.scores import sigmoid
from tars_model.tokens.prompts import Prompter


class DualClassifier(Classifier):
    chunk_cells = 1 << 22

    def _encode_labels(self, catalog: Catalog, template: str) -> np.ndarray:
        """A unit vector per label: the one learnt for its wording if there is one, else the wording's embedding."""
        wordings = catalog.wordings(template)
        vectors: dict[str, np.ndarray] = {}
        if (file := self.checkpoint.folder / LABEL_VECTORS_FILE).exists():
            vectors.update(zip(self.checkpoint.card.taught, load_file(file)["vectors"], strict=True))
        if new := [wording for wording in dict.fromkeys(wordings) if wording not in vectors]:
            vectors.update(zip(new, self._embed_labels(new), strict=True))
        return np.stack([vectors[wording] for wording in wordings])

    def _embed_labels(self, wordings: Sequence[str]) -> np.ndarray:
        return self.engine.run(Prompter(self.tokeniser, self.checkpoint.card.dual).labels(wordings))

    def _tokenise(self, texts: pa.Array) -> Any:
        return Prompter(self.tokeniser, self.checkpoint.card.dual).texts(texts.to_pylist())

    def _embed(self, tokens: Any) -> tuple[np.ndarray, np.ndarray]:
        sequences, truncated = tokens
        return self.engine.run(sequences), truncated

    def _score(self, tokens: Any, labels: np.ndarray) -> ChunkScores:
        vectors, truncated = self._embed(tokens)
        head = self.checkpoint.card.dual
        return ChunkScores(sigmoid((head.scale * vectors) @ labels.T + head.bias), truncated)
