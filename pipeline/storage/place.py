"""A file or folder, wherever it is. It pickles without a connection, so each node uses its own credentials."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.fs as pafs

from pipeline.storage.durable import commit
from pipeline.storage.retries import patiently
from tars_model.errors import InputError

# Spark writes S3 as s3a.
_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs"}
_URI = re.compile(r"(?P<scheme>\w+)://(?P<login>[^/@]*@)?(?P<path>[^/?].*?)/*(\?(?P<options>[a-z_]+=.*))?")


def is_uri(given: object) -> bool:
    return isinstance(given, str) and re.match(r"(?!file:)\w+://", given) is not None


class Entry(NamedTuple):
    place: Place
    is_folder: bool
    size: int
    modified_ns: int


@dataclass(frozen=True, order=True)
class Place:
    path: str
    scheme: str = ""
    # The bucket's URI with any keys and options, which messages leave out.
    connection: str = field(default="", repr=False, compare=False)

    @classmethod
    def of(cls, given: str | os.PathLike[str] | Place) -> Place:
        if isinstance(given, Place):
            return given
        text = os.fspath(given)
        if text and not is_uri(text):
            return cls(os.path.abspath(os.path.expanduser(text.removeprefix("file://"))))
        uri = _URI.fullmatch(text)
        if not uri or not (scheme := _SCHEMES.get(uri["scheme"].lower())):
            raise InputError(f"{text!r} is neither a path nor an s3:// or gs:// URI. Give one of those.")
        # Otherwise even a small object is a multipart upload, of three requests.
        ours = ["allow_delayed_open=true"] if scheme == "s3" else []
        options = "&".join(dict.fromkeys([*filter(None, (uri["options"] or "").split("&")), *ours]))
        return cls(uri["path"], scheme, f"{scheme}://{uri['login'] or ''}{uri['path'].split('/')[0]}?{options}")

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}" if self.scheme else self.path

    def __truediv__(self, name: str) -> Place:
        return self.at(f"{self.path.rstrip('/')}/{name}")

    def at(self, path: str) -> Place:
        return replace(self, path=path)

    @property
    def uri(self) -> str:
        """What `of` takes to make this place again."""
        below = self.path.partition("/")[2]
        return self.connection.replace("?", f"/{below}?", 1).removesuffix("?") if self.scheme else self.path

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Place:
        return self.at(os.path.dirname(self.path) or self.path)

    @property
    def is_local(self) -> bool:
        return not self.scheme

    @property
    def real(self) -> Place:
        return self.at(os.path.realpath(self.path)) if self.is_local else self

    @property
    def filesystem(self) -> pafs.FileSystem:
        return _filesystem(self.connection)

    def holds(self, other: Place) -> bool:
        return self.scheme == other.scheme and f"{other.path}/".startswith(f"{self.path.rstrip('/')}/")

    def entry(self) -> Entry | None:
        return self._entry(patiently(self.filesystem.get_file_info, self.path))

    def exists(self) -> bool:
        return self.entry() is not None

    def entries(self, recursive: bool = False) -> list[Entry]:
        selector = pafs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        found = sorted(patiently(self.filesystem.get_file_info, selector), key=lambda info: info.path)
        return [entry for info in found if (entry := self._entry(info))]

    def _entry(self, info: pafs.FileInfo) -> Entry | None:
        if info.type == pafs.FileType.NotFound:
            return None
        # A store gives a fraction of a second in a listing, and none for a single object.
        time = info.mtime_ns or 0
        modified = time if self.is_local else time - time % 10**9
        return Entry(self.at(info.path), info.type == pafs.FileType.Directory, info.size or 0, modified)

    def open(self) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path)

    def read(self, size: int | None = None) -> bytes:
        def attempt() -> bytes:
            with self.open() as file:
                return file.read(size)

        return patiently(attempt)

    def write(self, data: bytes | pa.Buffer) -> None:
        def attempt() -> None:
            with self.filesystem.open_output_stream(self.path, compression=None) as file:
                file.write(data)

        patiently(attempt)

    def copy_to(self, other: Place) -> None:
        if self.scheme and self.connection == other.connection:
            patiently(self.filesystem.copy_file, self.path, other.path)
        else:
            ends = {"source_filesystem": self.filesystem, "destination_filesystem": other.filesystem}
            patiently(pafs.copy_files, self.path, other.path, **ends)

    def move_to(self, other: Place) -> None:
        """The other file changes at once and durably, or not at all."""
        if self.is_local:
            commit(Path(self.path), Path(other.path))
        else:
            self.copy_to(other)
            self.delete()

    def make(self) -> None:
        if self.is_local:  # a store has no folders
            os.makedirs(self.path, exist_ok=True)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            patiently(self.filesystem.delete_file, self.path)

    def delete_folder(self) -> None:
        if self.is_local:
            shutil.rmtree(self.path, ignore_errors=True)
        elif self.exists():
            patiently(self.filesystem.delete_dir, self.path)

    def read_json(self) -> Any:
        """None where there is no file."""
        return json.loads(self.read()) if self.exists() else None

    def write_json(self, value: Any) -> None:
        with self.whole() as partial:
            partial.write(json.dumps(value).encode())

    @contextmanager
    def whole(self) -> Iterator[Place]:
        """A file to write, which becomes this one when it is complete."""
        yield (partial := self.at(f"{self.path}.partial"))
        partial.move_to(self)


@cache
def _filesystem(connection: str) -> pafs.FileSystem:
    if not connection:
        return pafs.LocalFileSystem()
    try:
        return patiently(pafs.FileSystem.from_uri, connection)[0]
    except pa.ArrowException as error:
        raise OSError(str(error).replace(connection, "the URI")) from error
