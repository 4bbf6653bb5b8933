"""Keeps hashes of the texts that a model was trained on, so that evaluating it on them can be warned of."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from tars_model.checkpoints.foreign import read_json

TRAINED_TEXTS_FILE = "trained_texts.json"
# A review file cuts long texts, and a model reads less than this of them.
HASHED_CHARACTERS = 8000


def hash_text(text: str) -> str:
    """Return a text's hash, ignoring the changes of white space that a spreadsheet makes."""
    words = unicodedata.normalize("NFC", text[: 2 * HASHED_CHARACTERS]).split()
    return hashlib.blake2b(" ".join(words)[:HASHED_CHARACTERS].encode(), digest_size=8).hexdigest()


def read_trained_texts(model: Path) -> set[str]:
    """Return the hashes of a model's training texts, or none if it has no record of them."""
    return set(read_json(model / TRAINED_TEXTS_FILE, []))


def write_trained_texts(model: Path, texts: Iterable[str], base: Path) -> None:
    """Record in `model` the hashes of `texts`, and those of the texts that its `base` was trained on."""
    hashes = read_trained_texts(base) | set(map(hash_text, texts))
    (model / TRAINED_TEXTS_FILE).write_text(json.dumps(sorted(hashes), separators=(",", ":")))
