"""Tokenises each text and each label once, and makes inputs by joining their ids."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cached_property, lru_cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from tars_model.cache import cached_folder
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.errors import InputError
from tars_model.fingerprints import fingerprint_json
from tars_model.tokens.sequences import LayoutSlot, Sequences, TokenLists
from tars_model.tokens.wordpiece import FastWordPiece, is_plain_wordpiece

_FORMAT = 1
# Only the start of a long text is tokenised: few tokens are as long as this.
CHARACTERS_PER_TOKEN = 16
MOST_CHARACTERS = 2_000_000
FEWEST_TEXT_TOKENS = 4
# Fewer texts would not earn back the time that the fast tokeniser takes to load.
FEWEST_FAST_TEXTS = 256


class Tokeniser:
    """A model's tokenizer, with its length limit and the layout of its special tokens."""

    def __init__(self, folder: Path) -> None:
        self.backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.backend.encode_special_tokens = True
        layout = json.loads((folder / "layout.json").read_text())
        self.max_length: int = layout["max_length"]
        self.pad_id: int | None = layout["pad_id"]
        self.single = [LayoutSlot(*slot) for slot in layout["single"]]
        self.pair = [LayoutSlot(*slot) for slot in layout["pair"]]

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> Tokeniser:
        """Load a model's tokeniser through the cache, so that only its first use imports transformers."""
        from tars_model.tokens.extraction import extract_tokeniser

        versions = [version("transformers"), version("tokenizers"), _FORMAT]
        key = fingerprint_json([checkpoint.network_fingerprint, *versions])
        return _read(cached_folder(f"tokeniser-{key}", lambda folder: extract_tokeniser(checkpoint, folder)))

    @cached_property
    def _fast(self) -> FastWordPiece | None:
        return FastWordPiece(self.backend) if is_plain_wordpiece(self.backend) else None

    def encode_array(self, texts: pa.Array, windows: int = 1) -> TokenLists:
        """Return the same tokens as `encode`, through the fast tokeniser for the texts that it can read."""
        if len(texts) < FEWEST_FAST_TEXTS or self._fast is None:
            return self.encode(texts.to_pylist(), windows)
        most_bytes = self.max_length * CHARACTERS_PER_TOKEN
        is_fast = (pc.binary_length(texts).to_numpy() <= most_bytes) & self._fast.can_encode(texts)
        fast_texts = texts if is_fast.all() else texts.filter(is_fast)
        tokens = self._fast.encode(fast_texts.to_pylist()).cut(windows * self.max_length + 1)
        if is_fast.all():
            return tokens
        others = self.encode(texts.filter(~is_fast).to_pylist(), windows)
        return tokens.followed_by(others).take(np.argsort(np.argsort(~is_fast, kind="stable")))

    def encode(self, texts: Sequence[str], windows: int = 1) -> TokenLists:
        """Return each text's tokens, without special ones.

        A text gets at most one token more than `windows` can hold, which shows that it was cut. With several windows, a
        text that was cut is followed by its last tokens.
        """
        most = windows * self.max_length + 1
        reach = self.max_length * CHARACTERS_PER_TOKEN
        first_reach = min(windows * reach, MOST_CHARACTERS)
        lists = self._ids([text[:first_reach] for text in texts])
        for row, text in enumerate(texts):
            # The margin keeps the word that the cut went through out of the result.
            if len(text) > first_reach and len(lists[row]) < most + 128:
                lists[row] = self._ids([text[:MOST_CHARACTERS]])[0]
            is_cut = len(lists[row]) >= most or len(text) > MOST_CHARACTERS
            lists[row] = lists[row][:most]
            if is_cut and windows > 1:
                lists[row] += self._ids([text[-reach:]])[0][-self.max_length :]
        return TokenLists.of(lists)

    def _ids(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.backend.encode_batch_fast(texts, add_special_tokens=False)]

    def encode_labels(self, wordings: Sequence[str], in_pairs: bool) -> TokenLists:
        """Return each wording's tokens, or raise if one would have to be cut."""
        labels = self.encode(wordings)
        room = self.max_length - (len(self.pair) - 2 + FEWEST_TEXT_TOKENS if in_pairs else len(self.single) - 1)
        if labels.lengths.max() > room:
            wording = wordings[int(labels.lengths.argmax())]
            raise InputError(
                f"The label {wording[:60]!r}... is longer than the {room} tokens that this model has room for, "
                "and labels are never cut. Shorten its name or the template."
            )
        return labels

    @property
    def room_alone(self) -> int:
        """Return how many of a text's tokens fit in an input of its own."""
        return self.max_length - (len(self.single) - 1)

    def room_beside(self, labels: TokenLists) -> np.ndarray:
        """Return how many of a text's tokens fit in an input beside each label."""
        return self.max_length - (len(self.pair) - 2) - labels.lengths

    def singles(self, texts: TokenLists, skip: int = 0) -> Sequences:
        """Return an input for each text, which is cut to fit."""
        return Sequences(self.single, [texts.cut(self.room_alone)], self.pad_id, skip)

    def pairs(self, texts: TokenLists, labels: TokenLists, label_first: bool) -> Sequences:
        """Return an input for each text and the label beside it. The text is cut to fit."""
        room = self.room_beside(labels)
        parts = [labels, texts.cut(room)] if label_first else [texts.cut(room), labels]
        return Sequences(self.pair, parts, self.pad_id)


# A run asks for its model's several times, and a large vocabulary takes half a second to read.
_read = lru_cache(maxsize=4)(Tokeniser)
