"""Scores with static embeddings, which need no transformer and no torch."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from safetensors.numpy import load_file

from tars_model.checkpoints.card import TABLE_NAME, WEIGHTS_FILE
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.classifiers.dual import DualClassifier
from tars_model.engines.runtime import Runtime
from tars_model.errors import InputError, listing
from tars_model.languages import has_foreign_sample
from tars_model.tokens.sequences import TokenLists
from tars_model.tokens.windows import Windows, windows_needed


class StaticClassifier(DualClassifier):
    """A dual model in which a text's vector is the mean of its tokens' vectors."""

    uses_gpus = False
    uses_threads = False
    training = None
    faster_kind = None
    chunk_rows = 16_384

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime, windows: int = 1) -> None:
        super().__init__(checkpoint, replace(runtime, device="cpu", dtype="float32"), windows)

    @cached_property
    def table(self) -> np.ndarray:
        """The vector of each token."""
        weights = load_file(self.checkpoint.encoder_folder / WEIGHTS_FILE)
        table = weights[TABLE_NAME if TABLE_NAME in weights else "embeddings"].astype(np.float32, copy=False)
        # model2vec may share a row between tokens, and give each token a weight.
        if "mapping" in weights:
            table = table[weights["mapping"].astype(np.int64)]
        if "weights" in weights:
            table = table * weights["weights"].astype(np.float32)[:, None]
        return np.ascontiguousarray(table[:, : self.checkpoint.card.dual.width])

    @property
    def vector_maker(self) -> None:
        """There is none, because a text is embedded faster than its stored vector is read."""

    def export(self) -> None:
        """Cache the tokeniser. There is no network to export."""
        _ = self.tokeniser

    def warm_up(self) -> None:
        """Load the token vectors and the tokeniser."""
        _ = self.table, self.tokeniser

    def unscorable(self, wordings: Sequence[str]) -> list[str]:
        """Return the wordings that a student was not taught."""
        card = self.checkpoint.card
        taught = set(card.taught)
        return [wording for wording in wordings if card.student and wording not in taught]

    def _may_be_foreign(self, strings: pa.Array) -> bool:
        return has_foreign_sample(strings)

    def _embed_labels(self, wordings: Sequence[str]) -> np.ndarray:
        card = self.checkpoint.card
        if self.unscorable(wordings):
            raise InputError(
                f"The static student {self.checkpoint.name} was not taught {listing(wordings, 5)}, and cannot judge "
                f"a label by its wording. It knows {listing(card.taught, 8)}. "
                "Use the names and template that it was taught, or run `tars distill` with the new catalog."
            )
        tokens = self.tokeniser.encode([card.dual.label_prompt + wording for wording in wordings])
        return self._mean_vectors(tokens.cut(self.tokeniser.max_length))

    def _read_labels(self, wordings: Sequence[str]) -> list[Hashable]:
        prompted = [self.checkpoint.card.dual.label_prompt + wording for wording in wordings]
        # A mean of vectors knows no order.
        return [tuple(sorted(tokens)) for tokens in self.tokeniser.encode(prompted).as_tuples()]

    def _is_cut(self, tokens: TokenLists) -> np.ndarray:
        return windows_needed(tokens.lengths, self.tokeniser.max_length) > self.windows

    def _embed(self, tokens: TokenLists) -> tuple[Windows, np.ndarray]:
        windows = Windows.of(tokens, self.tokeniser.max_length, self.windows)
        return windows, self._mean_vectors(windows.tokens)

    def _mean_vectors(self, tokens: TokenLists) -> np.ndarray:
        from scipy.sparse import csr_array  # the other kinds of model run without SciPy

        ids = tokens.flat()
        bounds = np.concatenate([[0], np.cumsum(tokens.lengths)]).astype(ids.dtype)  # or SciPy would widen the ids
        counts = csr_array((np.ones(len(ids), np.float32), ids, bounds), shape=(len(tokens), len(self.table)))
        sums = counts @ self.table
        sums /= np.sqrt(np.einsum("ij,ij->i", sums, sums)).clip(1e-12)[:, None]
        return sums
