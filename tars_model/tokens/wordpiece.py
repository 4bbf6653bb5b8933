"""Runs BERT's WordPiece through model2vec-rs, which is some fifty times faster than `tokenizers`.

That library drops the unknown token, so it is given only texts that cannot have one.
"""

import json
from functools import reduce
from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from tars_model.tokens.sequences import TokenLists

# Blanks, and letters that a vocabulary may hold only without their accents.
_USUAL_CHARACTERS = {chr(code) for code in [9, 10, 13, *range(32, 0x250)]}
# A word of twice as many bytes fills a whole block.
BLOCK_BYTES = 32


def is_plain_wordpiece(backend: Tokenizer) -> bool:
    """Return whether `FastWordPiece` can stand in for this tokenizer."""
    return (
        isinstance(backend.model, models.WordPiece)
        and isinstance(backend.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        and isinstance(backend.normalizer, normalizers.BertNormalizer)
        and all(token.special for token in backend.get_added_tokens_decoder().values())
        and find_spec("model2vec_rs") is not None  # a bare GPU box has only torch, transformers and pyarrow
    )


class FastWordPiece:
    """A faster tokeniser that gives the same ids as `backend` for most texts."""

    def __init__(self, backend: Tokenizer) -> None:
        import model2vec_rs

        # With no added tokens, a literal `[SEP]` is text.
        stored = json.loads(backend.to_str()) | {"added_tokens": [], "post_processor": None}
        self.fast = model2vec_rs.Tokenizer.from_str(json.dumps(stored))
        longest_word = min(stored["model"]["max_input_chars_per_word"], 200)
        characters = self._known_characters(backend)
        known = "".join(f"\\x{{{ord(character):x}}}" for character in characters)
        self.unknown_pattern = f"[^ {known}]|[^ ]{{{longest_word}}}"
        self.knows_ascii = set(map(chr, range(32, 127))) <= set(characters) and longest_word >= 2 * BLOCK_BYTES

    def _known_characters(self, backend: Tokenizer) -> list[str]:
        """Return the characters that both tokenisers read alike anywhere in a word."""
        own = {token for token in backend.get_vocab() if len(token) == 1}
        capitals = {token.upper() for token in own if len(token.upper()) == 1}
        characters = sorted(own | capitals | _USUAL_CHARACTERS)
        characters = [each for each in characters if len(backend.normalizer.normalize_str(each).strip()) <= 1]
        pieces = backend.get_vocab()
        probes = [f"{each} {each}{each}{each} a{each}" for each in characters]
        expected = [encoding.ids for encoding in backend.encode_batch_fast(probes, add_special_tokens=False)]
        found = self.encode(probes).as_tuples()

        def can_be_spelt(character: str) -> bool:
            """Return whether the vocabulary has the character as a piece of its own."""
            words = backend.pre_tokenizer.pre_tokenize_str(backend.normalizer.normalize_str(2 * character))
            prefix = backend.model.continuing_subword_prefix
            return all(word[0] in pieces and (len(word) == 1 or prefix + word[0] in pieces) for word, _ in words)

        rows = zip(characters, expected, found, strict=True)
        return [each for each, theirs, ours in rows if tuple(theirs) == ours and can_be_spelt(each)]

    def can_encode(self, texts: pa.Array) -> np.ndarray:
        """Return for each text whether it is sure to have no unknown token.

        The pattern takes longer than tokenising does, so it is tried only where the bytes leave a doubt.
        """
        texts = texts.cast(pa.large_string())
        doubtful = _doubtful_rows(texts) if self.knows_ascii else np.arange(len(texts))
        can_encode = np.ones(len(texts), bool)
        is_unknown = pc.match_substring_regex(texts.take(doubtful), self.unknown_pattern)
        can_encode[doubtful] = ~is_unknown.to_numpy(zero_copy_only=False)
        return can_encode

    def encode(self, texts: list[str]) -> TokenLists:
        """Return each text's tokens, without special ones."""
        ids, offsets = self.fast.tokenize(texts)
        return TokenLists(ids, offsets[:-1], np.diff(offsets))


def string_bytes(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes of some strings, without a copy, and the offsets between the strings."""
    strings = strings.cast(pa.large_string())
    _, offsets, content = strings.buffers()
    bounds = np.frombuffer(offsets, np.int64)[strings.offset :][: len(strings) + 1]
    return np.frombuffer(content or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def _doubtful_rows(texts: pa.Array) -> np.ndarray:
    """Return the rows that have anything but printable ASCII, or a whole block with no space."""
    data, bounds = string_bytes(texts)
    unusual = np.flatnonzero(data - np.uint8(32) > 94)
    spaces = (data[: len(data) // BLOCK_BYTES * BLOCK_BYTES] == ord(" ")).view(np.uint64).reshape(-1, BLOCK_BYTES // 8)
    unbroken = BLOCK_BYTES * np.flatnonzero(reduce(np.bitwise_or, spaces.T) == 0)
    return np.unique(np.searchsorted(bounds, np.concatenate([unusual, unbroken]), "right") - 1)
