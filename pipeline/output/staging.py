"""Commit files to an output folder through a staging folder, which a later run can close to lock out this one.

A writer puts its file in staging, checks the mark, and then moves the file into place. Closing removes the mark and
then the files. So a writer that saw the mark either moved its file before the closing ended, or finds it gone. This
needs no rename and no clock, and so holds in an object store too.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from pipeline.storage.durable import commit_in_folder
from pipeline.storage.errors import cleaning_up, writing_to
from pipeline.storage.path import StoragePath, unique_name
from pipeline.storage.threads import in_parallel
from tars_model.errors import TarsError

PREFIX = "_staging-"


@dataclass(frozen=True)
class Staging:
    """One run's staging folder. As a context manager, it is removed at the end."""

    location: StoragePath

    @classmethod
    def open(cls, folder: StoragePath) -> Staging:
        """Make a new staging folder inside an output folder."""
        staging = cls(folder / unique_name(PREFIX))
        with writing_to(folder):
            staging.location.make()
            staging.mark.write(b"")
        return staging

    @property
    def mark(self) -> StoragePath:
        """Return the file whose presence says that the folder is open."""
        return self.location / "_open"

    def commit(self, name: str, data: bytes | pa.Buffer) -> None:
        """Commit one file. It appears whole or not at all, and committing it twice leaves it there once."""
        self.commit_all({name: data})

    def commit_all(self, files: Mapping[str, bytes | pa.Buffer]) -> None:
        """Commit several files, by name, with one check of the mark."""
        partials = {name: self.location / unique_name(suffix=".partial") for name in files}
        folder = self.location.parent
        with writing_to(folder):
            try:
                in_parallel(lambda name: partials[name].write(files[name]), list(files))
                self.check_open()
                if folder.is_local:
                    commit_in_folder({Path(partials[name].path): name for name in files}, Path(folder.path))
                else:
                    in_parallel(lambda name: partials[name].move_to(folder / name), list(files))
            except OSError:  # each store has its own error for a file that a closing took away
                self.check_open()
                raise

    def check_open(self) -> None:
        """Raise if another run has closed this folder."""
        with writing_to(self.location.parent):
            is_open = self.mark.exists()
        if not is_open:
            raise TarsError(
                f"This run can no longer write to {self.location.parent}: another run has taken it over, or a node "
                "does not share it. Check that all nodes do, then run the same command to carry on."
            )

    def close(self) -> None:
        """Remove the folder, so that its run can commit nothing more."""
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
