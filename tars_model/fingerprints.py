"""Makes short, stable digests that tell whether something has changed."""

import hashlib
import json
from pathlib import Path

DIGITS = 32


def fingerprint_json(value: object) -> str:
    """Return a digest of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:DIGITS]


def fingerprint_file(path: Path) -> str:
    """Return a digest of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGITS]
