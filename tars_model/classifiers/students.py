"""Scores with the models that adapting makes: a dual student, a static one, and the cascade of both."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from safetensors.numpy import load_file

from tars_model.catalog import Catalog
from tars_model.checkpoints.card import LABEL_VECTORS_FILE, StudentHead
from tars_model.classifiers.base import EncodedCatalog
from tars_model.classifiers.dual import DualClassifier
from tars_model.classifiers.linear_head import LinearHead, doubt
from tars_model.classifiers.static import StaticClassifier
from tars_model.decisions.scores import Scores, sigmoid
from tars_model.languages import has_foreign_sample
from tars_model.tokens.sequences import TokenLists
from tars_model.tokens.windows import Windows
from tars_model.vectors import TextVectors

UNTAUGHT = -1


class _Labels(NamedTuple):
    # Each label's column in the head, or UNTAUGHT; and the embedded wordings of those that are untaught.
    columns: np.ndarray
    untaught: np.ndarray


@dataclass(frozen=True)
class _Read:
    """Some texts' tokens, with their stored vectors or a static stage's probabilities where there are any."""

    tokens: TokenLists
    stored: TextVectors | None = None
    static: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.tokens)

    def take(self, rows: np.ndarray) -> _Read:
        static = None if self.static is None else self.static[rows]
        return _Read(self.tokens.take(rows), self.stored and self.stored.take(rows), static)


class _HasHead(DualClassifier):
    """A model whose card lists the labels that its heads were taught."""

    @property
    def taught(self) -> StudentHead:
        assert self.checkpoint.card.head
        return self.checkpoint.card.head

    def _load_head(self, name: str) -> LinearHead:
        return LinearHead.from_tensors(load_file(self.checkpoint.folder / LABEL_VECTORS_FILE), name)

    def _encode_labels(self, catalog: Catalog, template: str) -> Any:
        wordings = catalog.wordings(template)
        found = [self.taught.column_of(wording, label.task) for wording, label in zip(wordings, catalog, strict=True)]
        new = [wording for wording, column in zip(wordings, found, strict=True) if column is None]
        columns = np.array([UNTAUGHT if column is None else column for column in found])
        return _Labels(columns, self._embed_labels(new) if new else np.zeros((0, 0), np.float32))

    def _label_readings(self, wordings: list[str]) -> Sequence[Hashable]:
        return wordings


class StudentClassifier(_HasHead):
    """A dual model whose head also counts a text's words. A label that it was not taught is scored by its wording."""

    @cached_property
    def head(self) -> LinearHead:
        """The head on the encoder's vectors."""
        return self._load_head("dual")

    def output_shape(self, encoded: EncodedCatalog) -> tuple[int, ...] | None:
        """Return the shape of one text's vector."""
        return self.head.vectors_DC.shape[:1]

    def _tokenise_beside(self, texts: pa.Array, vectors: TextVectors) -> _Read:
        return _Read(self.tokens_of(texts), vectors)

    def _truncated(self, tokens: Any, labels: Any, positions: np.ndarray | None) -> np.ndarray:
        return self._is_cut(tokens.tokens if isinstance(tokens, _Read) else tokens)

    def _score(self, tokens: Any, labels: Any, positions: np.ndarray | None) -> np.ndarray:
        read = tokens if isinstance(tokens, _Read) else _Read(tokens)
        if read.stored:
            windows = Windows(read.tokens, np.arange(len(read)))
            vectors = read.stored.vectors
        else:
            windows, vectors = self._embed(read.tokens)
        words = self.head.word_logits(read.tokens.cut(self.tokeniser.max_length))
        scores = self.head.probabilities(vectors @ self.head.vectors_DC + words[windows.owners])[:, labels.columns]
        if len(labels.untaught):
            plain = self.checkpoint.card.dual
            scores[:, labels.columns == UNTAUGHT] = sigmoid(plain.scale * vectors @ labels.untaught.T + plain.bias)
        return windows.pool(scores)


class CascadeClassifier(StudentClassifier):
    """A student whose static stage answers where it is sure, so that only the other texts go on to the encoder."""

    # Most of its time goes to tokenising, which a thread for each core does best.
    uses_threads = False
    faster_kind = None
    chunk_rows = StaticClassifier.chunk_rows

    @cached_property
    def static(self) -> LinearHead:
        """The head that needs only a text's words."""
        return self._load_head("static")

    @property
    def vector_maker(self) -> None:
        """There is none, because most texts never get a vector."""

    def output_shape(self, encoded: EncodedCatalog) -> None:
        """Return None, because the encoder's inputs depend on the static stage's answers."""

    def flops_per_text(self, catalog: Catalog, tokens: float) -> float:
        """Estimate the encoder's cost for the share of the texts that went on to it when it learnt."""
        return self.taught.passed_on * super().flops_per_text(catalog, tokens)

    def _may_be_foreign(self, strings: pa.Array) -> bool:
        return has_foreign_sample(strings)

    def _tokenise(self, texts: pa.Array) -> Any:
        tokens = self.tokens_of(texts)
        logits = self.static.word_logits(tokens.cut(self.tokeniser.max_length))
        return _Read(tokens, static=self.static.probabilities(logits))

    def _goes_on(self, read: _Read) -> np.ndarray:
        assert read.static is not None
        has_windows = (self.windows > 1) & (read.tokens.lengths > self.tokeniser.room_alone)
        return has_windows | (doubt(read.static) > self.taught.most_doubt)

    def _score(self, tokens: Any, labels: Any, positions: np.ndarray | None) -> np.ndarray:
        rows = np.flatnonzero(self._goes_on(tokens))
        scores = tokens.static[:, labels.columns]
        if len(labels.untaught):  # only the encoder can judge these, and the others' scores must not depend on that
            by_encoder = super()._score(tokens.tokens, labels, None)
            scores[:, labels.columns == UNTAUGHT] = by_encoder[:, labels.columns == UNTAUGHT]
            scores[rows] = by_encoder[rows]
        elif len(rows):
            scores[rows] = super()._score(tokens.tokens.take(rows), labels, None)
        return scores

    def _score_chunk(self, tokens: Any, *others: Any) -> Scores:
        scores = super()._score_chunk(tokens, *others)
        return replace(scores, passed_on=int(self._goes_on(tokens).sum())) if tokens else scores


class StaticStudentClassifier(_HasHead, StaticClassifier):
    """A student that has only a static stage. Its vector for a text is the direction of its logits."""

    @cached_property
    def static(self) -> LinearHead:
        """The head that needs only a text's words."""
        return self._load_head("static")

    def warm_up(self) -> None:
        """Load the head and the tokeniser."""
        _ = self.static, self.tokeniser

    def _mean_vectors(self, tokens: TokenLists) -> np.ndarray:
        logits = self.static.word_logits(tokens) - self.static.bias_C
        return logits / np.linalg.norm(logits, axis=1, keepdims=True).clip(1e-12)

    def _score(self, tokens: Any, labels: Any, positions: np.ndarray | None) -> np.ndarray:
        windows = Windows.of(tokens, self.tokeniser.max_length, self.windows)
        return windows.pool(self.static.probabilities(self.static.word_logits(windows.tokens))[:, labels.columns])
