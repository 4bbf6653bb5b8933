"""Reads a text file as UTF-8, whatever it was compressed with or encoded in."""

import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import PurePosixPath
from typing import Self

import pyarrow as pa

from tars_model.errors import InputError
from tars_model.tables.base import BadFile

BLOCK_BYTES = 1 << 20
# The limit for one line, and for a file that can only be parsed whole.
MOST_BYTES_AT_ONCE = 100_000_000
SAMPLE_LINES = 1000
# So many plain lines tell chardet the language. More would outweigh a few lines in another.
CONTEXT_LINES = 3
# At the start of any line, since files that were joined end to end have one each.
_BYTE_ORDER_MARK = re.compile(rb"\xef\xbb\xbf(?<![^\n]...)")
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}


@dataclass(frozen=True)
class TableFile:
    """A table file is a name and a way to open its bytes, so that it may lie on a disk or in an object store."""

    # The name that messages show. Its ending tells the format and the compression.
    name: str
    open: Callable[[], pa.NativeFile]
    encoding: str = "utf-8"
    notices: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.name

    @property
    def suffix(self) -> str:
        """Return the suffix that tells the format."""
        return suffix_of(self.name)

    def in_encoding(self, given: str | None) -> Self:
        """Return the file with its encoding set: UTF-8 if it is that, or else `given`, or else what chardet finds."""
        # The first line beyond ASCII may be far down.
        blocks = (block for block in self.blocks() if not _is_ascii(block))
        lines = enumerate(line[:BLOCK_BYTES] for block in blocks for line in io.BytesIO(block))
        sample = list(islice((line for at, line in lines if at < CONTEXT_LINES or not _is_ascii(line)), SAMPLE_LINES))
        telling = [line.decode(errors="surrogateescape") for line in sample if not _is_ascii(line)]
        utf8_lines = sum(is_utf8(line) and "\0" not in line for line in telling)
        # One stray byte must not garble all the other rows. ISO-2022 looks like ASCII.
        if 2 * utf8_lines >= len(telling) and "2022" not in (given or ""):
            return self
        if given:
            return replace(self, encoding=given)
        import chardet  # not at the top: a bare GPU box has only torch, transformers and pyarrow

        detected = chardet.detect(b"".join(sample), prefer_superset=True, compat_names=False)["encoding"] or "utf-8"
        notice = f"{self} is not UTF-8, and is read as {detected}. If that is wrong, give --encoding."
        return replace(self, encoding=detected, notices=() if detected.startswith("utf-8") else (notice,))

    def blocks(self) -> Iterator[bytes]:
        """Yield the content as UTF-8, in blocks that end where a line does."""
        with self.open() as stored:
            raw = pa.input_stream(stored, compression=_COMPRESSIONS.get(PurePosixPath(self.name.lower()).suffix))
            stream = io.BufferedReader(pa.transcoding_input_stream(raw, self.encoding, "utf-8"))
            while block := stream.read(BLOCK_BYTES):
                rest = stream.readline(MOST_BYTES_AT_ONCE + 1)
                if len(rest) > MOST_BYTES_AT_ONCE:
                    raise self.too_large("has a line")
                block += rest
                yield _BYTE_ORDER_MARK.sub(b"", block) if b"\xef" in block else block

    def read_bytes(self) -> bytes:
        """Return the whole content as UTF-8."""
        content = io.BytesIO()
        for block in self.blocks():
            content.write(block)
            if content.tell() > MOST_BYTES_AT_ONCE:
                raise self.too_large("must be read whole, and is")
        return content.getvalue()

    def read_text(self) -> str:
        """Return the text of a small file, in which a stray byte is an error."""
        content = self.read_bytes()
        try:
            return io.StringIO(content.decode(), newline=None).read()
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise InputError(f"{self}, line {line}: not UTF-8, unlike the rest. Retype that line.") from None

    def too_large(self, what: str) -> BadFile:
        """Return the error for a file that cannot be read in bounded memory."""
        return BadFile(
            f"{self} {what} over the limit of {MOST_BYTES_AT_ONCE // 10**6} MB. "
            "Split it up, or save it as Parquet, or as CSV or JSON Lines with a line for each row."
        )


def lines_of(block: bytes) -> list[str]:
    """Split a block into lines that keep their ends. A stray byte becomes a lone surrogate."""
    return [line.decode("utf-8", "surrogateescape") for line in block.splitlines(keepends=True)]


def suffix_of(name: str) -> str:
    """Return a file's suffix in lower case, without that of its compression."""
    path = PurePosixPath(name.lower())
    return PurePosixPath(path.stem).suffix if path.suffix in _COMPRESSIONS else path.suffix


def _is_ascii(data: bytes) -> bool:
    # Zeros are the sign of UTF-16.
    return data.isascii() and b"\0" not in data


def is_utf8(text: str) -> bool:
    """Tell whether a string can be written as UTF-8. A name in another encoding, or half of an emoji, cannot."""
    return not re.search(r"[\ud800-\udfff]", text)


def is_filler(text: str) -> bool:
    """Tell whether a line is blank, an old end-of-file mark, or the fence of a pasted code block."""
    return re.fullmatch(r"\x1a*|```\w*", text) is not None
