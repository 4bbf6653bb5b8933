"""How a dual model reads texts and labels, the same in training and in scoring."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tars_model.checkpoints.card import DualHead
from tars_model.tokens.sequences import Sequences, TokenLists
from tars_model.tokens.tokeniser import Tokeniser


@dataclass(frozen=True)
class Prompter:
    tokeniser: Tokeniser
    head: DualHead

    def texts(self, texts: Sequence[str]) -> tuple[Sequences, np.ndarray]:
        """An input per text, and whether it was cut."""
        return self._inputs(self.tokeniser.encode(self._prompted(self.head.text_prompt, texts)), self.head.text_prompt)

    def labels(self, wordings: Sequence[str]) -> Sequences:
        tokens = self.tokeniser.encode_labels(self._prompted(self.head.label_prompt, wordings), in_pairs=False)
        return self._inputs(tokens, self.head.label_prompt)[0]

    def _prompted(self, prompt: str, texts: Sequence[str]) -> list[str]:
        return [(prompt + text).lower() if self.head.lower_case else prompt + text for text in texts]

    def _inputs(self, tokens: TokenLists, prompt: str) -> tuple[Sequences, np.ndarray]:
        skip = 0
        if prompt and not self.head.pool_prompt:
            leading = [piece.token for piece in self.tokeniser.single].index(None)
            skip = leading + int(self.tokeniser.encode(self._prompted(prompt, [""])).lengths[0])
        return self.tokeniser.singles(tokens, skip)
