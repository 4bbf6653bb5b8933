"""Builds a dual model's inputs from texts and labels, in the same way for training and for scoring."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from tars_model.checkpoints.card import DualHead
from tars_model.tokens.sequences import Sequences, TokenLists
from tars_model.tokens.tokeniser import Tokeniser
from tars_model.tokens.windows import Windows


@dataclass(frozen=True)
class Prompter:
    """A tokeniser that puts a dual model's prompts before texts and labels."""

    tokeniser: Tokeniser
    head: DualHead

    def texts(self, texts: Sequence[str]) -> Sequences:
        """Return an input for each text."""
        return self._inputs(self.tokens(pa.array(texts, pa.large_string())), self.head.text_prompt)

    def tokens(self, texts: pa.Array, windows: int = 1) -> TokenLists:
        """Return the tokens of each text after its prompt, as many as `windows` can hold."""
        if self.head.text_prompt or self.head.lower_case:
            texts = pa.array(self._prompted(self.head.text_prompt, texts.to_pylist()), pa.large_string())
        return self.tokeniser.encode_array(texts, windows)

    @cached_property
    def prompt_length(self) -> int:
        """Return the number of tokens in the texts' prompt."""
        return int(self.tokeniser.encode(self._prompted(self.head.text_prompt.rstrip(), [""])).lengths[0])

    def windows(self, tokens: TokenLists, most: int) -> tuple[Windows, Sequences]:
        """Divide each text into at most `most` windows, and return them with a prompted input for each."""
        prompts = tokens.cut(self.prompt_length)
        bodies = TokenLists(tokens.ids, tokens.starts + prompts.lengths, tokens.lengths - prompts.lengths)
        windows = Windows.of(bodies, self.tokeniser.room_alone - self.prompt_length, most)
        inputs = self._inputs(tokens, self.head.text_prompt)
        layout = [same for slot in inputs.layout for same in [slot] * (2 if slot.token is None else 1)]
        return windows, replace(inputs, layout=layout, parts=[prompts.take(windows.owners), windows.tokens])

    def labels(self, wordings: Sequence[str]) -> Sequences:
        """Return an input for each label's wording."""
        tokens = self.tokeniser.encode_labels(self._prompted(self.head.label_prompt, wordings), in_pairs=False)
        return self._inputs(tokens, self.head.label_prompt)

    def _prompted(self, prompt: str, texts: Sequence[str]) -> list[str]:
        return [(prompt + text).lower() if self.head.lower_case else prompt + text for text in texts]

    def _inputs(self, tokens: TokenLists, prompt: str) -> Sequences:
        skip = 0
        if prompt and not self.head.pool_prompt:
            leading = [slot.token for slot in self.tokeniser.single].index(None)
            skip = leading + int(self.tokeniser.encode(self._prompted(prompt, [""])).lengths[0])
        return self.tokeniser.singles(tokens, skip)
