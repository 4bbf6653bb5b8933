"""The paper's model: one pass for each text and label."""

import numpy as np

from tars_model.catalog import Catalog
from tars_model.classifiers.base import ChunkScores, Classifier
from tars_model.scores import sigmoid
from tars_model.tokens.sequences import TokenLists


class PairClassifier(Classifier):
    chunk_cells = 1 << 17

    def _encode_labels(self, catalog: Catalog, template: str) -> TokenLists:
        return self.tokeniser.encode_labels(catalog.wordings(template), in_pairs=True)

    def _score(self, tokens: TokenLists, labels: TokenLists) -> ChunkScores:
        return self._score_pairs(tokens, labels, np.broadcast_to(np.arange(len(labels)), (len(tokens), len(labels))))

    def _score_pairs(self, texts: TokenLists, labels: TokenLists, positions: np.ndarray) -> ChunkScores:
        """Score each text against the labels in its row of `positions`."""
        head = self.checkpoint.card.pair
        rows = np.repeat(np.arange(len(texts)), positions.shape[1])
        pairs, cut = self.tokeniser.pairs(
            texts.take(rows), labels.take(positions.ravel()), bool(head and head.label_first)
        )
        values = sigmoid(self.engine.run(pairs)).reshape(positions.shape)
        return ChunkScores(values, cut.reshape(positions.shape).max(axis=1), positions)
