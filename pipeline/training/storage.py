"""A training run's place in the storage that all nodes share."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.fs as pafs

from pipeline.environment import tars_home
from tars_model.errors import InputError, first_line


@dataclass(frozen=True)
class Place:
    filesystem: pafs.FileSystem
    path: str

    @classmethod
    def open(cls, storage: str | None) -> Place:
        text = storage or str(tars_home() / "checkpoints")
        try:
            if "://" in text:
                place = cls(*pafs.FileSystem.from_uri(text))
            else:
                place = cls(pafs.LocalFileSystem(), os.path.abspath(os.path.expanduser(text)))
            place.make()
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"The storage {text} cannot be used ({first_line(error)}). Give another --storage."
            ) from error
        return place

    def __truediv__(self, name: str) -> Place:
        return Place(self.filesystem, f"{self.path.rstrip('/')}/{name}")

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, pafs.LocalFileSystem)

    def exists(self) -> bool:
        return self.filesystem.get_file_info(self.path).type != pafs.FileType.NotFound

    def make(self) -> None:
        self.filesystem.create_dir(self.path)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.delete_dir(self.path)

    def children(self) -> list[Place]:
        found = self.filesystem.get_file_info(pafs.FileSelector(self.path, allow_not_found=True))
        return [Place(self.filesystem, path) for path in sorted(info.path for info in found)]

    def read_json(self) -> Any:
        """None where there is no file."""
        if not self.exists():
            return None
        with self.filesystem.open_input_stream(self.path) as file:
            return json.loads(file.read())

    def write_json(self, value: Any) -> None:
        with self.whole() as partial, self.filesystem.open_output_stream(partial) as file:
            file.write(json.dumps(value).encode())

    @contextmanager
    def whole(self) -> Iterator[str]:
        """A path to write a file to, which becomes this one when it is complete."""
        yield f"{self.path}.partial"
        self.filesystem.move(f"{self.path}.partial", self.path)
