"""Tokenising for static models, where it is nearly all of the cost: each distinct word of a batch is done once."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import normalizers, pre_tokenizers

from tars_model.tokens.sequences import TokenLists
from tars_model.tokens.tokeniser import CHARACTERS_PER_TOKEN, MOST_CHARACTERS, Tokeniser

WORDS_PER_CALL = 256


def encode_wordwise(tokeniser: Tokeniser, texts: pa.Array) -> TokenLists:
    """The same tokens as `tokeniser.encode`, which serves where a word's tokens may depend on its neighbours."""
    backend = tokeniser.backend
    words_stand_alone = (
        isinstance(backend.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        and isinstance(backend.normalizer, normalizers.BertNormalizer | None)
        and all(token.special for token in backend.get_added_tokens_decoder().values())
    )
    if (
        not words_stand_alone
        or len(texts) == 0
        or texts.nbytes > len(texts) * tokeniser.max_length * CHARACTERS_PER_TOKEN
        or pc.max(pc.binary_length(texts)).as_py() > MOST_CHARACTERS
    ):
        return tokeniser.encode(texts.to_pylist())

    split = pc.split_pattern(texts, " ")
    words = pc.dictionary_encode(split.flatten())
    tokens = _encode_words(tokeniser, words.dictionary.to_pylist()).take(words.indices.to_numpy())
    bounds = np.concatenate([[0], np.cumsum(tokens.lengths)])[split.offsets.to_numpy()]
    return TokenLists(tokens.flat(), bounds[:-1], np.diff(bounds)).cut(tokeniser.max_length + 1)


def _encode_words(tokeniser: Tokeniser, words: list[str]) -> TokenLists:
    groups = [words[start : start + WORDS_PER_CALL] for start in range(0, len(words), WORDS_PER_CALL)]
    encodings = tokeniser.backend.encode_batch(groups, is_pretokenized=True, add_special_tokens=False)
    lengths = np.concatenate(
        [
            np.bincount(np.array(encoding.word_ids, np.int64), minlength=len(group))
            for encoding, group in zip(encodings, groups, strict=True)
        ]
    )
    return TokenLists(
        TokenLists.of([encoding.ids for encoding in encodings]).ids, np.cumsum(lengths) - lengths, lengths
    )
