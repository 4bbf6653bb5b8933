"""Define the key that each row of an audit sheet carries, so that the sheet needs no other record of its draw."""

import base64
import zlib
from contextlib import suppress

import msgspec

from pipeline.reports.stored import StoredOutput

# It names the format, and keeps a spreadsheet from taking a key for a number.
PREFIX = "a1"
CHECK_BYTES = 4


class Draw(msgspec.Struct, array_like=True, frozen=True, kw_only=True):
    """What all rows of one audit have in common. The first three are checksums."""

    seed: int
    model: int
    labels: int
    # The output's documents, those of them that had scores, and those that were drawn.
    documents: int
    scored: int
    rows: int

    @classmethod
    def of(cls, output: StoredOutput, scored: int, rows: int) -> "Draw":
        """Describe a draw from an output as it is now. Another model or corpus gives another seed, and nothing else."""
        manifest = output.manifest
        files = sorted(record.fingerprint for record in manifest.inputs)
        return cls(
            seed=checksum([manifest.fingerprint, output.documents, files]),
            model=checksum(manifest.model.fingerprint),
            labels=checksum(sorted(output.decider.catalog.ids)),
            documents=output.documents,
            scored=scored,
            rows=rows,
        )


class RowKey(msgspec.Struct, array_like=True, frozen=True, kw_only=True):
    """A drawn row: its chance, and what it is known by."""

    draw: Draw
    # Its ranks in the audit: by stratum, by score and by position.
    ranks: tuple[int, int, int]
    chance: float
    # The number of documents before it in the output, and in its input.
    position: int
    row: int
    # Checksums of its input's fingerprint and of its id, and its text's `hash_text`.
    file: int
    id: int
    text: bytes

    def encode(self) -> str:
        """Return the key as the letters and digits of a cell."""
        packed = msgspec.msgpack.encode(self)
        return PREFIX + base64.b32encode(packed + _check(packed)).decode().rstrip("=").lower()

    @classmethod
    def decode(cls, cell: str) -> "RowKey | None":
        """Return the key in a cell, or None if the cell is empty or was changed."""
        letters = cell.strip().lower().removeprefix(PREFIX)
        with suppress(ValueError, msgspec.DecodeError):
            stored = base64.b32decode(letters + "=" * (-len(letters) % 8), casefold=True)
            if _check(stored[:-CHECK_BYTES]) == stored[-CHECK_BYTES:]:
                return msgspec.msgpack.decode(stored[:-CHECK_BYTES], type=cls)
        return None


def checksum(value: object) -> int:
    """Return a short hash of a value as a cell shows it."""
    return zlib.crc32(str(value).strip().encode(errors="replace"))


def _check(packed: bytes) -> bytes:
    return zlib.crc32(packed).to_bytes(CHECK_BYTES)
