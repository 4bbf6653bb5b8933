"""The head of an adapted model, which is linear in a text's vector and in its TF-IDF, and gives probabilities."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from tars_model.tokens.sequences import TokenLists

# exp() of this still fits a float64.
LARGEST_LOGIT = 600


@dataclass(frozen=True)
class Vocabulary:
    """A vocabulary has the tokens that a word model knows, ascending, and their inverse document frequencies."""

    tokens_U: np.ndarray
    idf_U: np.ndarray

    @classmethod
    def of(cls, texts: TokenLists, most: int) -> Vocabulary:
        """Return the vocabulary of the `most` tokens that occur in the largest number of the texts."""
        ids = texts.flat()
        counts_NV = _counts(ids, texts.lengths, ids.max(initial=0) + 1)
        counts_NV.sum_duplicates()
        frequencies_V = np.bincount(counts_NV.indices)
        commonest = np.argsort(-frequencies_V, kind="stable")[: min(most, np.count_nonzero(frequencies_V))]
        tokens_U = np.sort(commonest)
        return cls(tokens_U, (1 + np.log((1 + len(texts)) / (1 + frequencies_V[tokens_U]))).astype(np.float32))

    @cached_property
    def _columns(self) -> np.ndarray:
        """Return each token's column. Unknown tokens share one more, and the last entry stands for all higher ids."""
        columns = np.full(self.tokens_U.max(initial=0) + 2, len(self.tokens_U), np.int32)
        columns[self.tokens_U] = np.arange(len(self.tokens_U))
        return columns

    def counts(self, texts: TokenLists) -> csr_array:
        """Return how often each text has each token, with a last column for the unknown ones."""
        return _counts(self._columns.take(texts.flat(), mode="clip"), texts.lengths, len(self.tokens_U) + 1)

    def tf_idf(self, texts: TokenLists) -> csr_array:
        """Return each text's TF-IDF. Its length is reckoned as if no token were repeated, which keeps it a sum."""
        counts_NU = self.counts(texts)[:, :-1]
        counts_NU.sum_duplicates()
        lengths_N1 = np.sqrt(counts_NU @ self.idf_U**2).clip(1)[:, None]
        return csr_array(counts_NU * self.idf_U / lengths_N1, dtype=np.float32)


@dataclass(frozen=True, kw_only=True)
class LinearHead:
    """A head has a column for each label. A static one has no weights for vectors, and any may have none for words."""

    vectors_DC: np.ndarray
    tokens_U: np.ndarray
    idf_U: np.ndarray
    words_UC: np.ndarray
    bias_C: np.ndarray
    # Labels of one group exclude each other. They share a softmax with "none of them", whose logit is 0.
    groups_C: np.ndarray

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, np.ndarray], prefix: str) -> LinearHead:
        """Return the head that `tensors` wrote under this prefix."""
        return cls(**{field.name: tensors[f"{prefix}.{field.name}"] for field in fields(cls)})

    def tensors(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the arrays to save."""
        return {f"{prefix}.{field.name}": np.ascontiguousarray(getattr(self, field.name)) for field in fields(self)}

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """Return the tokens that have weights."""
        return Vocabulary(self.tokens_U, self.idf_U)

    @cached_property
    def _table(self) -> np.ndarray:
        """Return what each token adds to each logit and to the squared length, so that one pass sums up a text."""
        known = np.column_stack([self.words_UC * self.idf_U[:, None], self.idf_U**2])
        return np.vstack([known, np.zeros(known.shape[1])]).astype(np.float32)

    def word_logits(self, texts: TokenLists) -> np.ndarray:
        """Return the logits without the vectors' part. This equals `tf_idf(texts) @ words_UC + bias_C`."""
        sums = self.vocabulary.counts(texts) @ self._table
        return sums[:, :-1] / np.sqrt(sums[:, -1:]).clip(1) + self.bias_C

    def probabilities(self, logits_NC: np.ndarray) -> np.ndarray:
        """Return the probabilities that these logits stand for."""
        return grouped_softmax(logits_NC, self.groups_C)


def grouped_softmax(logits_NC: np.ndarray, groups_C: np.ndarray) -> np.ndarray:
    """Return each label's share of its group, beside "none of them". For a group of one, this is the sigmoid."""
    odds_NC = np.exp(np.minimum(logits_NC, LARGEST_LOGIT), dtype=np.float64)
    members_CG = csr_array((np.ones(len(groups_C)), (np.arange(len(groups_C)), groups_C)))
    return (odds_NC / (1 + odds_NC @ members_CG)[:, groups_C]).astype(np.float32)


def doubt(probabilities_NC: np.ndarray) -> np.ndarray:
    """Return each text's Gini impurity, which is 0 where every probability is 0 or 1."""
    return np.einsum("nc,nc->n", probabilities_NC, 1 - probabilities_NC)


def _counts(columns: np.ndarray, lengths: np.ndarray, width: int) -> csr_array:
    bounds = np.concatenate([[0], np.cumsum(lengths)]).astype(columns.dtype)  # or SciPy would widen the columns
    return csr_array((np.ones(len(columns), np.float32), columns, bounds), shape=(len(lengths), width))
