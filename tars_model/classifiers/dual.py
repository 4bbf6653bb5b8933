"""Scores with a dual encoder, which takes one pass for each text whatever the size of the catalog."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from safetensors.numpy import load_file

from tars_model.catalog import Catalog
from tars_model.checkpoints.card import LABEL_VECTORS_FILE
from tars_model.classifiers.base import Classifier, EncodedCatalog
from tars_model.classifiers.transformer import TransformerClassifier
from tars_model.decisions.scores import Status, sigmoid
from tars_model.texts import Texts, clean_texts
from tars_model.tokens.prompts import Prompter
from tars_model.tokens.sequences import TokenLists
from tars_model.tokens.windows import Windows, windows_needed
from tars_model.training.hyperparameters import TrainingMethod
from tars_model.training.methods import DualTraining
from tars_model.vectors import TextVectors


class DualClassifier(TransformerClassifier):
    """A model that embeds texts and labels apart, and scores them by the cosine of their vectors."""

    reads_prompts = True
    embeds_texts = True
    training: ClassVar[TrainingMethod | None] = DualTraining()
    faster_kind: ClassVar[str | None] = "static"
    chunk_cells = 1 << 22

    @cached_property
    def prompter(self) -> Prompter:
        """The maker of the network's inputs, which puts the model's prompts before texts and labels."""
        return Prompter(self.tokeniser, self.checkpoint.card.dual)

    @property
    def vector_maker(self) -> Classifier | None:
        """The model itself, since it can score from stored vectors."""
        return self

    def output_shape(self, encoded: EncodedCatalog) -> tuple[int, ...] | None:
        """Return the shape of one text's vector."""
        return encoded.labels.shape[1:]

    def embed(self, texts: Texts) -> np.ndarray:
        """Return a unit vector for the start of each text."""
        return self._first_windows(clean_texts(texts, self.raw_text)[0]).vectors

    def text_vectors(self, texts: Texts) -> TextVectors:
        """Return a vector for each text, with zeros where there is nothing to score."""
        strings, status = clean_texts(texts, self.raw_text)
        is_usable = status == Status.OK
        found = self._first_windows(strings.filter(is_usable))
        vectors = np.zeros((len(strings), found.vectors.shape[1]), np.float32)
        truncated = np.zeros(len(strings), bool)
        vectors[is_usable] = found.vectors
        truncated[is_usable] = found.truncated
        return TextVectors(vectors, truncated)

    def _first_windows(self, strings: pa.Array) -> TextVectors:
        if not len(strings):
            return self._first_windows(pa.array([""], pa.large_string())).take(np.arange(0))
        vectors = []
        truncated = []
        for start in range(0, len(strings), self.chunk_rows):
            tokens = self.tokens_of(strings.slice(start, self.chunk_rows))
            windows, of_windows = self._embed(tokens)
            vectors.append(of_windows[np.unique(windows.owners, return_index=True)[1]])
            truncated.append(self._is_cut(tokens))
        return TextVectors(np.concatenate(vectors), np.concatenate(truncated))

    def _encode_labels(self, catalog: Catalog, template: str) -> Any:
        """Return a unit vector for each label: the one learnt for its wording, or else the wording's embedding."""
        wordings = catalog.wordings(template)
        vectors = self._learnt_vectors()
        if new := [wording for wording in dict.fromkeys(wordings) if wording not in vectors]:
            vectors.update(zip(new, self._embed_labels(new), strict=True))
        return np.stack([vectors[wording] for wording in wordings])

    def _label_readings(self, wordings: list[str]) -> Sequence[Hashable]:
        """Return each wording's learnt vector if it has one, and otherwise its tokens."""
        learnt = {wording: vector.round(5).tobytes() for wording, vector in self._learnt_vectors().items()}
        readings = zip(wordings, self._read_labels(wordings), strict=True)
        return [learnt.get(wording, tokens) for wording, tokens in readings]

    def _learnt_vectors(self) -> dict[str, np.ndarray]:
        file = self.checkpoint.folder / LABEL_VECTORS_FILE
        if not (self.checkpoint.card.taught and file.exists()):
            return {}
        return dict(zip(self.checkpoint.card.taught, load_file(file)["vectors"], strict=True))

    def _read_labels(self, wordings: Sequence[str]) -> Sequence[Hashable]:
        return self.prompter.labels(wordings).parts[0].as_tuples()

    def _embed_labels(self, wordings: Sequence[str]) -> np.ndarray:
        return self.engine.run(self.prompter.labels(wordings))

    def tokens_of(self, texts: pa.Array) -> TokenLists:
        """Return the tokens that the model reads of each text."""
        return self.prompter.tokens(texts, self.windows)

    def _tokenise(self, texts: pa.Array) -> Any:
        return self.tokens_of(texts)

    def _truncated(self, tokens: TokenLists | TextVectors, labels: Any, positions: np.ndarray | None) -> np.ndarray:
        return tokens.truncated if isinstance(tokens, TextVectors) else self._is_cut(tokens)

    def _is_cut(self, tokens: TokenLists) -> np.ndarray:
        prompt = self.prompter.prompt_length
        return windows_needed(tokens.lengths - prompt, self.tokeniser.room_alone - prompt) > self.windows

    def _embed(self, tokens: TokenLists) -> tuple[Windows, np.ndarray]:
        windows, inputs = self.prompter.windows(tokens, self.windows)
        return windows, self.engine.run(inputs)

    def _score(self, tokens: TokenLists | TextVectors, labels: np.ndarray, positions: np.ndarray | None) -> np.ndarray:
        cosines = tokens.vectors @ labels.T if isinstance(tokens, TextVectors) else self._cosines(tokens, labels)
        head = self.checkpoint.card.dual
        return sigmoid(head.scale * cosines + head.bias)

    def _cosines(self, tokens: TokenLists, labels: np.ndarray) -> np.ndarray:
        windows, vectors = self._embed(tokens)
        return windows.pool(vectors @ labels.T)
