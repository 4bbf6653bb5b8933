"""Scores with the paper's model, a cross-encoder, which takes one pass for each text and label."""

from collections.abc import Hashable, Sequence

import numpy as np
import pyarrow as pa

from tars_model.catalog import Catalog
from tars_model.classifiers.base import EncodedCatalog
from tars_model.classifiers.transformer import TransformerClassifier
from tars_model.decisions.scores import sigmoid
from tars_model.tokens.sequences import TokenLists
from tars_model.tokens.windows import Windows, windows_needed
from tars_model.training.methods import PairTraining


class PairClassifier(TransformerClassifier):
    """A model that reads a text and a label together, and says whether the label holds."""

    cost_grows_with_labels = True
    training = PairTraining()
    faster_kind = "dual"
    chunk_cells = 1 << 17

    def output_shape(self, encoded: EncodedCatalog) -> tuple[int, ...] | None:
        """Return the shape of one logit."""
        return ()

    def _encode_labels(self, catalog: Catalog, template: str) -> TokenLists:
        return self.tokeniser.encode_labels(catalog.wordings(template), in_pairs=True)

    def _label_readings(self, wordings: list[str]) -> Sequence[Hashable]:
        return self.tokeniser.encode(wordings).as_tuples()

    def _tokenise(self, texts: pa.Array) -> TokenLists:
        return self.tokeniser.encode_array(texts, self.windows)

    def _truncated(self, tokens: TokenLists, labels: TokenLists, positions: np.ndarray | None) -> np.ndarray:
        room = self.tokeniser.room_beside(labels)
        least_room = room.min() if positions is None else room[positions].min(1)
        return windows_needed(tokens.lengths, least_room) > self.windows

    def _score(self, tokens: TokenLists, labels: TokenLists, positions: np.ndarray | None) -> np.ndarray:
        if positions is None:
            positions = np.broadcast_to(np.arange(len(labels)), (len(tokens), len(labels)))
        rows = np.repeat(np.arange(len(tokens)), positions.shape[1])
        return self._score_pairs(tokens.take(rows), labels.take(positions.ravel())).reshape(positions.shape)

    def _score_cells(
        self, tokens: TokenLists, labels: TokenLists, rows: np.ndarray, positions: np.ndarray
    ) -> np.ndarray:
        return self._score_pairs(tokens.take(rows), labels.take(positions))

    def _score_pairs(self, texts: TokenLists, asked: TokenLists) -> np.ndarray:
        # Cut for each label on its own, so that a score does not depend on the rest of the catalog.
        windows = Windows.of(texts, self.tokeniser.room_beside(asked), self.windows)
        head = self.checkpoint.card.pair
        pairs = self.tokeniser.pairs(windows.tokens, asked.take(windows.owners), bool(head and head.label_first))
        return windows.pool(sigmoid(self.engine.run(pairs)))
