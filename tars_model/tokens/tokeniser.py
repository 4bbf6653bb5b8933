"""Each text and each label is tokenised once; inputs are made by joining ids."""

from __future__ import annotations

import json
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from tars_model.cache import cached_folder
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.errors import InputError
from tars_model.fingerprints import fingerprint_json
from tars_model.tokens.sequences import Piece, Sequences, TokenLists

_FORMAT = 1
# Only the start of a long text is tokenised: few tokens are as long as this.
CHARACTERS_PER_TOKEN = 16
FEWEST_TEXT_TOKENS = 4


class Tokeniser:
    def __init__(self, folder: Path) -> None:
        self.backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.backend.encode_special_tokens = True
        layout = json.loads((folder / "layout.json").read_text())
        self.max_length: int = layout["max_length"]
        self.pad_id: int | None = layout["pad_id"]
        self.single = [Piece(*piece) for piece in layout["single"]]
        self.pair = [Piece(*piece) for piece in layout["pair"]]

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> Tokeniser:
        """Through the cache, so that only a model's first use on a machine imports transformers."""
        from tars_model.tokens.extraction import extract_tokeniser

        key = fingerprint_json([checkpoint.fingerprint, version("transformers"), version("tokenizers"), _FORMAT])
        return cls(cached_folder(f"tokeniser-{key}", lambda folder: extract_tokeniser(checkpoint, folder)))

    def encode(self, texts: Sequence[str]) -> TokenLists:
        """Without special tokens, and at most one more than fits, which is enough to tell that a text was cut."""
        most, reach = self.max_length + 1, self.max_length * CHARACTERS_PER_TOKEN
        lists = self._ids([text[:reach] for text in texts])
        for row, text in enumerate(texts):
            # The margin keeps the word that the cut went through out of the result.
            if len(text) > reach and len(lists[row]) < most + 128:
                lists[row] = self._ids([text])[0]
        return TokenLists.of([ids[:most] for ids in lists])

    def _ids(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.backend.encode_batch_fast(texts, add_special_tokens=False)]

    def encode_labels(self, wordings: Sequence[str], in_pairs: bool) -> TokenLists:
        labels = self.encode(wordings)
        room = self.max_length - (len(self.pair) - 2 + FEWEST_TEXT_TOKENS if in_pairs else len(self.single) - 1)
        if labels.lengths.max() > room:
            wording = wordings[int(labels.lengths.argmax())]
            raise InputError(
                f"The label {wording[:60]!r}... is longer than the {room} tokens that this model has room for, "
                "and labels are never cut. Shorten its name or the template."
            )
        return labels

    def singles(self, texts: TokenLists, skip: int = 0) -> tuple[Sequences, np.ndarray]:
        """An input per text, and whether it was cut."""
        room = self.max_length - (len(self.single) - 1)
        return Sequences(self.single, [texts.cut(room)], self.pad_id, skip), texts.lengths > room

    def pairs(self, texts: TokenLists, labels: TokenLists, label_first: bool) -> tuple[Sequences, np.ndarray]:
        """An input per text and the label beside it, and whether the text was cut."""
        room = self.max_length - (len(self.pair) - 2) - labels.lengths
        parts = [labels, texts.cut(room)] if label_first else [texts.cut(room), labels]
        return Sequences(self.pair, parts, self.pad_id), texts.lengths > room
