"""The way into an output folder, which a later run can close to whatever is left of an earlier one.

A writer puts its file in staging, checks the mark, and then moves the file into place. Closing removes the mark and
then the files. So a writer that saw the mark either moved its file before the closing ended, or finds it gone. This
needs no rename and no clock, and so holds in an object store too.
"""

from __future__ import annotations

import uuid
from dataclasses import dataclass

import pyarrow as pa

from pipeline.storage.errors import cleaning_up, writing_to
from pipeline.storage.path import StoragePath
from tars_model.errors import TarsError

PREFIX = "_staging-"


@dataclass(frozen=True)
class Staging:
    location: StoragePath

    @classmethod
    def open(cls, folder: StoragePath) -> Staging:
        staging = cls(folder / f"{PREFIX}{uuid.uuid4().hex}")
        with writing_to(folder):
            staging.location.make()
            staging.mark.write(b"")
        return staging

    @property
    def mark(self) -> StoragePath:
        return self.location / "_open"

    def commit(self, name: str, data: bytes | pa.Buffer) -> None:
        """The file appears whole or not at all, and committing it twice leaves it there once."""
        partial = self.location / f"{uuid.uuid4().hex}.partial"
        with writing_to(self.location.parent):
            try:
                partial.write(data)
                self.check_open()
                partial.move_to(self.location.parent / name)
            except OSError:  # each store has its own error for a file that a closing took away
                self.check_open()
                raise

    def check_open(self) -> None:
        with writing_to(self.location.parent):
            is_open = self.mark.exists()
        if not is_open:
            raise TarsError(
                f"This run can no longer write to {self.location.parent}: another run has taken it over, or a node "
                "does not share it. Check that all nodes do, then run the same command to carry on."
            )

    def close(self) -> None:
        with writing_to(self.location.parent):
            self._remove()

    def __enter__(self) -> Staging:
        return self

    def __exit__(self, *_: object) -> None:
        with cleaning_up(self.location):  # the next run closes it before it changes anything
            self._remove()

    def _remove(self) -> None:
        self.mark.delete()
        self.location.delete_folder()
