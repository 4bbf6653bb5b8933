"""BERT's WordPiece through model2vec-rs, which is some fifty times faster than `tokenizers`.

It drops the unknown token, so it takes only texts that cannot have one.
"""

import json
from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from tars_model.tokens.sequences import TokenLists

# Blanks, and letters that a vocabulary may hold only without their accents.
_USUAL_CHARACTERS = {chr(code) for code in [9, 10, 13, *range(32, 0x250)]}


def is_plain_wordpiece(backend: Tokenizer) -> bool:
    return (
        isinstance(backend.model, models.WordPiece)
        and isinstance(backend.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        and isinstance(backend.normalizer, normalizers.BertNormalizer)
        and all(token.special for token in backend.get_added_tokens_decoder().values())
        and find_spec("model2vec_rs") is not None  # a bare GPU box has only torch, transformers and pyarrow
    )


class FastWordPiece:
    def __init__(self, backend: Tokenizer) -> None:
        import model2vec_rs

        # With no added tokens, a literal `[SEP]` is text.
        stored = json.loads(backend.to_str()) | {"added_tokens": [], "post_processor": None}
        self.fast = model2vec_rs.Tokenizer.from_str(json.dumps(stored))
        self.longest_word = stored["model"]["max_input_chars_per_word"]
        known = "".join(f"\\x{{{ord(character):x}}}" for character in self._known_characters(backend))
        self.unknown_pattern = f"[^ {known}]|[^ ]{{{min(self.longest_word, 200)}}}"

    def _known_characters(self, backend: Tokenizer) -> list[str]:
        """Those that both tokenisers read alike at the start, middle and end of a word."""
        own = {token for token in backend.get_vocab() if len(token) == 1}
        capitals = {token.upper() for token in own if len(token.upper()) == 1}
        characters = sorted(own | capitals | _USUAL_CHARACTERS)
        characters = [each for each in characters if len(backend.normalizer.normalize_str(each).strip()) <= 1]
        pieces = backend.get_vocab()
        probes = [f"{each} {each}{each}{each} a{each}" for each in characters]
        expected = [encoding.ids for encoding in backend.encode_batch_fast(probes, add_special_tokens=False)]
        found = self.encode(probes).as_tuples()

        def can_be_spelt(character: str) -> bool:
            """A word that has it can always fall back on single letters."""
            words = backend.pre_tokenizer.pre_tokenize_str(backend.normalizer.normalize_str(2 * character))
            prefix = backend.model.continuing_subword_prefix
            return all(word[0] in pieces and (len(word) == 1 or prefix + word[0] in pieces) for word, _ in words)

        rows = zip(characters, expected, found, strict=True)
        return [each for each, theirs, ours in rows if tuple(theirs) == ours and can_be_spelt(each)]

    def can_encode(self, texts: pa.Array) -> np.ndarray:
        return ~pc.match_substring_regex(texts, self.unknown_pattern).to_numpy(zero_copy_only=False)

    def encode(self, texts: list[str]) -> TokenLists:
        ids, offsets = self.fast.tokenize(texts)
        return TokenLists(ids, offsets[:-1], np.diff(offsets))
