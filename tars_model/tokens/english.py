"""A model that was built on an English vocabulary reads no other language, whatever it has been tuned on since."""

from tokenizers import Tokenizer

# Each is known by the ids of two tokens.
ENGLISH_VOCABULARIES = {
    "BERT, uncased": {"the": 1996, "which": 2029},
    "BERT, cased": {"the": 1103, "which": 1134},
    "MPNet": {"the": 2000, "which": 2033},
    "RoBERTa and BART": {"Ġthe": 5, "Ġwhich": 61},
    "DeBERTa-v3": {"▁the": 262, "▁which": 319},
}


def has_english_vocabulary(tokenizer: Tokenizer) -> bool:
    """Return whether the vocabulary is one of the well-known English ones."""
    return any(
        all(tokenizer.token_to_id(token) == id_ for token, id_ in ids.items()) for ids in ENGLISH_VOCABULARIES.values()
    )
