"""A file as a stream of UTF-8, whatever it was compressed with or encoded in."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import PurePosixPath
from typing import Self

import numpy as np
import pyarrow as pa

from tars_model.errors import InputError
from tars_model.tables.base import BadFile

BLOCK_BYTES = 1 << 20
# For one line, and for a file that can only be parsed whole.
MOST_BYTES_AT_ONCE = 100_000_000
SAMPLE_LINES = 1000
COUNTED_AT_ONCE = 1 << 16
# A few accents fit many code pages about equally well, and Windows-1252 is by far the commonest.
WINDOWS_1252_PRIOR = 0.04
_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "zstd": rb"\x28\xb5\x2f\xfd", "bz2": rb"BZh\d(1AY&SY|\x17rE8P\x90)"}


@dataclass(frozen=True)
class TableFile:
    # As messages show it. Its ending tells its format.
    name: str
    open: Callable[[], pa.NativeFile]
    encoding: str = "utf-8"
    notices: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.name

    @property
    def suffix(self) -> str:
        return suffix_of(self.name)

    def in_encoding(self, given: str | None) -> Self:
        """`given` is for a file that is not UTF-8, so that one flag serves a mixture. None detects it."""
        sample = self._lines_beyond_ascii()
        utf8_lines = sum(b"\0" not in line and is_utf8(line.decode(errors="surrogateescape")) for line in sample)
        # A stray byte leaves a file UTF-8. ISO-2022 looks like ASCII.
        if 2 * utf8_lines >= len(sample) and "2022" not in (given or ""):
            return self
        if given:
            return replace(self, encoding=given)
        detected = _likeliest_encoding(b"".join(sample))
        notice = f"{self} is not UTF-8, and is read as {detected}. If that is wrong, give --encoding."
        return replace(self, encoding=detected, notices=() if detected.startswith("utf-8") else (notice,))

    @contextmanager
    def open_utf8(self) -> Iterator[io.BufferedReader]:
        """Decompressed, and without a byte-order mark."""
        with self.open() as stored:
            start = stored.read(16)
            stored.seek(0)
            compression = next((name for name, magic in _COMPRESSIONS.items() if re.match(magic, start)), None)
            raw = pa.input_stream(stored, compression=compression)
            stream = io.BufferedReader(pa.transcoding_input_stream(raw, self.encoding, "utf-8"), BLOCK_BYTES)
            if stream.peek(3).startswith(codecs.BOM_UTF8):
                stream.read(3)
            yield stream

    def read_line(self, stream: io.BufferedReader) -> bytes:
        line = stream.readline(MOST_BYTES_AT_ONCE + 1)
        if len(line) > MOST_BYTES_AT_ONCE:
            raise self.too_large("has a line")
        return line

    def blocks(self, stream: io.BufferedReader) -> Iterator[bytes]:
        """Each ends where a line does."""
        while block := stream.read(BLOCK_BYTES):
            yield block + self.read_line(stream)

    def read_bytes(self) -> bytes:
        with self.open_utf8() as stream:
            content = stream.read(MOST_BYTES_AT_ONCE + 1)
        if len(content) > MOST_BYTES_AT_ONCE:
            raise self.too_large("must be read whole, and is")
        return content

    def read_text(self) -> str:
        """For a small file, in which a stray byte is an error."""
        content = self.read_bytes()
        try:
            return io.StringIO(content.decode(), newline=None).read()
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise InputError(f"{self}, line {line}: not UTF-8, unlike the rest. Retype that line.") from None

    def too_large(self, what: str) -> BadFile:
        return BadFile(
            f"{self} {what} over the limit of {MOST_BYTES_AT_ONCE // 10**6} MB. "
            "Split it up, or save it as Parquet, or as CSV or JSON Lines with a line for each row."
        )

    def _lines_beyond_ascii(self) -> list[bytes]:
        """Only these tell the encoding, and the first may be far down."""
        with self.open_utf8() as stream:
            blocks = (block for block in self.blocks(stream) if not _is_ascii(block))
            lines = (line for block in blocks for line in io.BytesIO(block) if not _is_ascii(line))
            return [line[:BLOCK_BYTES] for line in islice(lines, SAMPLE_LINES)]


def suffix_of(name: str) -> str:
    """Without that of its compression."""
    return PurePosixPath(re.sub(r"\.(gz|zstd?|bz2)$", "", name.lower())).suffix


def _is_ascii(data: bytes) -> bool:
    """Zeros are the sign of UTF-16."""
    return data.isascii() and b"\0" not in data


def _likeliest_encoding(sample: bytes) -> str:
    import chardet  # not at the top: a bare GPU box has only torch, transformers and pyarrow

    guesses = chardet.detect_all(
        sample, ignore_threshold=True, encoding_era=chardet.EncodingEra.MODERN_WEB, compat_names=False
    )
    best = max(guesses, key=lambda guess: guess["confidence"] + WINDOWS_1252_PRIOR * (guess["encoding"] == "cp1252"))
    return best["encoding"] or "utf-8"


def count_bytes(block: bytes, character: str) -> int:
    """Several times as fast as `bytes.count`, in pieces that stay in the processor's cache."""
    values = np.frombuffer(block, np.uint8)
    pieces = (values[start : start + COUNTED_AT_ONCE] for start in range(0, len(values), COUNTED_AT_ONCE))
    return sum(int(np.count_nonzero(piece == ord(character))) for piece in pieces)


def is_utf8(text: str) -> bool:
    """False for a file name or an argument in another encoding, and for half of an escaped emoji."""
    return not re.search(r"[\ud800-\udfff]", text)


def is_filler(text: str) -> bool:
    """Blank, an old end-of-file mark, or the fence of a pasted code block."""
    return re.fullmatch(r"\x1a*|```\w*", text) is not None
