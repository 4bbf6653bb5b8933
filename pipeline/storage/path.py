"""One kind of path for local files, S3 and GCS."""

from __future__ import annotations

import errno
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.fs as pafs

from pipeline.storage.connections import DEFAULT_OPTIONS, connect, connect_for_copies
from pipeline.storage.durable import commit_in_folder
from pipeline.storage.retries import INTERRUPTED_TRANSFER, with_retries
from tars_model.errors import InputError

COPY_BLOCK_BYTES = 32 << 20
# Spark writes S3 as s3a.
_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs"}
_URI = re.compile(r"(?P<scheme>\w+)://(?P<login>[^/@]*@)?(?P<path>[^/?].*?)/*(\?(?P<options>[a-z_]+=.*))?")


def is_uri(given: object) -> bool:
    """Return whether the user gave a URI, other than a `file:` one."""
    return isinstance(given, str) and re.match(r"(?!file:)\w+://", given) is not None


def is_hidden(name: str) -> bool:
    """Return whether readers of a folder pass over a file of this name."""
    is_bookkeeping = name.endswith("_$folder$") or name == "lost+found"
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name) or is_bookkeeping


def unique_name(prefix: str = "", suffix: str = "") -> str:
    """Return a random name for a temporary file or folder, which no user's file has."""
    return f"{prefix}{uuid.uuid4().hex}{suffix}"


def is_unique_name(name: str, prefix: str = "", suffix: str = "") -> bool:
    """Return whether `unique_name` made a name, so that the file is ours to delete."""
    return re.fullmatch(f"{re.escape(prefix)}[0-9a-f]{{32}}{re.escape(suffix)}", name) is not None


class Entry(NamedTuple):
    """A file or folder in a listing."""

    location: StoragePath
    is_folder: bool
    size: int
    modified_ns: int


@dataclass(frozen=True, order=True)
class StoragePath:
    """A file or folder, wherever it is. It pickles without a connection, so each node uses its own credentials."""

    path: str
    scheme: str = ""
    # The bucket's URI with any keys and options, which messages leave out.
    connection: str = field(default="", repr=False, compare=False)

    @classmethod
    def of(cls, given: str | os.PathLike[str] | StoragePath) -> StoragePath:
        """Parse a local path, or an S3 or GCS URI."""
        if isinstance(given, StoragePath):
            return given
        text = os.fspath(given)
        if text and not is_uri(text):
            return cls(os.path.abspath(os.path.expanduser(text.removeprefix("file://"))))
        uri = _URI.fullmatch(text)
        if not uri or not (scheme := _SCHEMES.get(uri["scheme"].lower())):
            raise InputError(f"{text!r} is neither a path nor an s3:// or gs:// URI. Give one of those.")
        theirs = uri["options"] or ""
        ours = [f"{name}={value}" for name, value in DEFAULT_OPTIONS[scheme].items() if f"{name}=" not in theirs]
        options = "&".join(filter(None, [theirs, *ours]))
        return cls(uri["path"], scheme, f"{scheme}://{uri['login'] or ''}{uri['path'].split('/')[0]}?{options}")

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}" if self.scheme else self.path

    def __truediv__(self, name: str) -> StoragePath:
        return self.at(f"{self.path.rstrip('/')}/{name}")

    def at(self, path: str) -> StoragePath:
        """Return another path in the same store."""
        return replace(self, path=path)

    @property
    def uri(self) -> str:
        """Return the text from which `of` makes this path again, with any keys and options."""
        below = self.path.partition("/")[2]
        return self.connection.replace("?", f"/{below}?", 1).removesuffix("?") if self.scheme else self.path

    @property
    def name(self) -> str:
        """Return the last part of the path."""
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> StoragePath:
        """Return the folder that holds this path."""
        return self.at(os.path.dirname(self.path) or self.path)

    @property
    def is_local(self) -> bool:
        """Return whether the path is on a file system, and not in an object store."""
        return not self.scheme

    @property
    def real(self) -> StoragePath:
        """Return the path with its links resolved."""
        return self.at(os.path.realpath(self.path)) if self.is_local else self

    @property
    def filesystem(self) -> pafs.FileSystem:
        """Return Arrow's client for the path's storage."""
        return connect(self.connection)

    def holds(self, other: StoragePath) -> bool:
        """Return whether another path is this one, or lies below it."""
        return self.scheme == other.scheme and f"{other.path}/".startswith(f"{self.path.rstrip('/')}/")

    def entry(self) -> Entry | None:
        """Return the size and time of what is here, or None if nothing is."""
        return self._entry(with_retries(self.filesystem.get_file_info, self.path))

    def file_or_folder(self) -> Entry | None:
        """Return the entry, and on GCS check a missing one with a listing, since `entry` hides a refused request."""
        if (entry := self.entry()) or self.scheme != "gs":
            return entry
        return Entry(self, True, 0, 0) if self.entries() else None

    def exists(self) -> bool:
        """Return whether a file or folder is here."""
        return self.entry() is not None

    def entries(self, recursive: bool = False) -> list[Entry]:
        """List a folder in order. One that does not exist is empty."""
        if self.scheme == "gs" and not recursive:
            return self._children(self.entries(recursive=True))
        selector = pafs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        found = sorted(with_retries(self.filesystem.get_file_info, selector), key=lambda info: info.path)
        return [entry for info in found if (entry := self._entry(info))]

    def _children(self, descendants: list[Entry]) -> list[Entry]:
        """Return the entries directly in this folder. On GCS, Arrow lists a folder only if an object marks it."""
        children = set()
        for entry in descendants:
            name, _, deeper = entry.location.path[len(self.path) + 1 :].partition("/")
            children.add(Entry(self / name, True, 0, 0) if deeper or entry.is_folder else entry)
        return sorted(children)

    def _entry(self, info: pafs.FileInfo) -> Entry | None:
        if info.type == pafs.FileType.NotFound:
            return None
        # A store gives a fraction of a second in a listing, and none for a single object.
        time = info.mtime_ns or 0
        modified = time if self.is_local else time - time % 10**9
        return Entry(self.at(info.path), info.type == pafs.FileType.Directory, info.size or 0, modified)

    def open(self) -> pa.NativeFile:
        """Open the file for random access."""
        file = self.filesystem.open_input_file(self.path)
        if file.closed:  # how Arrow says that GCS refused the first read, or that the object has been replaced
            self.read(1)
            raise OSError(f"{INTERRUPTED_TRANSFER}: {self.name} could not be opened")
        return file

    def create(self) -> pa.NativeFile:
        """Open the file for writing. A store may refuse the content as late as at closing, which then raises."""
        return self.filesystem.open_output_stream(self.path, compression=None)

    def _stream(self) -> pa.NativeFile:
        return self.filesystem.open_input_stream(self.path, compression=None)

    def read(self, size: int | None = None) -> bytes:
        """Read the whole file, or its first `size` bytes."""

        def attempt() -> bytes:
            # On S3 only a file with random access reads the whole in one request.
            with self._stream() if self.scheme == "gs" else self.open() as file:
                return file.read(size)

        return with_retries(attempt)

    def write(self, data: bytes | pa.Buffer) -> None:
        """Write the file in place. To replace one safely, use `whole`."""

        def attempt() -> None:
            with self.create() as file:
                file.write(data)

        with_retries(attempt)

    def copy_to(self, other: StoragePath) -> None:
        """Copy the file through this machine. Arrow's `copy_files` would take a refused upload for a success."""

        def attempt() -> None:
            with self.open() as source, other.create() as target:
                for start in range(0, source.size(), COPY_BLOCK_BYTES):
                    target.write(source.read_buffer(min(COPY_BLOCK_BYTES, source.size() - start)))
                if target.tell() != source.size():
                    raise OSError(f"{INTERRUPTED_TRANSFER}: {self.name} ended early")

        with_retries(attempt)

    def move_to(self, other: StoragePath) -> None:
        """Move the file, so that the other one changes at once and durably, or not at all."""
        if self.is_local:
            commit_in_folder({Path(self.path): other.name}, Path(other.parent.path))
        else:
            with_retries(connect_for_copies(self.connection).copy_file, self.path, other.path)
            self.delete()

    def make(self) -> None:
        """Make the folder and its parents, if they are missing."""
        if self.is_local:  # a store has no folders
            os.makedirs(self.path, exist_ok=True)

    def delete(self) -> None:
        """Delete the file, if it exists."""
        with suppress(FileNotFoundError):
            with_retries(self.filesystem.delete_file, self.path)

    def delete_folder(self) -> None:
        """Delete the folder with every file in it, or raise."""
        if self.is_local:
            shutil.rmtree(self.path, onerror=_raise_unless_raced)
        elif self.scheme == "gs":  # where `delete_dir` fails without a marker, and may first have deleted nothing
            for entry in self.entries(recursive=True):
                if not entry.is_folder:
                    entry.location.delete()
        else:
            with suppress(FileNotFoundError):
                with_retries(self.filesystem.delete_dir, self.path)

    def read_json(self) -> Any:
        """Read a JSON file, or return None if there is none."""
        return json.loads(self.read()) if self.exists() else None

    def write_json(self, value: Any) -> None:
        """Write a JSON file so that it appears whole or not at all."""
        with self.whole() as partial:
            partial.write(json.dumps(value).encode())

    @contextmanager
    def whole(self) -> Iterator[StoragePath]:
        """Give a hidden file to write, which replaces this one when it is complete, and is removed after an error."""
        partial = self.parent / unique_name("_", ".partial")
        try:
            yield partial
            partial.move_to(self)
        except BaseException:
            with suppress(OSError):
                partial.delete()
            raise


def _raise_unless_raced(_function: object, _path: str, failure: Any) -> None:
    """Raise an error of `rmtree`, unless another process took a file from the folder or added one."""
    if failure[1].errno not in (errno.ENOENT, errno.ENOTEMPTY):
        raise failure[1]
