"""Write model folders, on a file system or in an object store. Only files that tars wrote are replaced or deleted."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pipeline.environment import tars_home
from pipeline.models.copies import download_model, files_in, whole_copy
from pipeline.models.replacement import check_renameable, is_model_or_empty, recover, replace_model
from pipeline.storage.errors import reading_from, writing_to
from pipeline.storage.locks import exclusive
from pipeline.storage.path import StoragePath
from tars_model import InputError
from tars_model.checkpoints.card import HEAD_FILE, LABEL_VECTORS_FILE, WEIGHTS_FILE
from tars_model.fingerprints import fingerprint_json

RECORD_FILE = "training.json"


class ModelFolder:
    """The folder of a saved model, which may also hold files of the user's."""

    def __init__(self, path: StoragePath) -> None:
        self.path = path.real
        # Raises if this run has lost the lease that stands in for a lock on some storage.
        self.check_lock: Callable[[], None] = lambda: None

    def local_copy(self) -> Path:
        """Return the folder itself, or a cached download of it if it is in an object store."""
        return Path(self.path.path) if self.path.is_local else download_model(self.path)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Lock the folder for a block, and first mend any replacement that was stopped."""
        # A local folder is replaced whole, so its lock cannot be in it.
        local_lock = StoragePath.of(tars_home() / "locks" / fingerprint_json(str(self.path)))
        with exclusive(local_lock if self.path.is_local else self.path / "_lock", self.path) as self.check_lock:
            with writing_to(self.path):
                recover(self.path, self.check_lock)
            yield

    def record(self) -> dict[str, Any]:
        """Return the record of how the model here was made, which is empty if there is none."""
        with reading_from(self.path), suppress(ValueError):
            return (whole_copy(self.path) / RECORD_FILE).read_json() or {}
        return {}

    def check_writable(self, overwrite: bool) -> None:
        """Refuse a folder that holds no model but other files, or that holds a model without `overwrite`."""
        if self.path.is_local:
            check_renameable(Path(self.path.path))
        with reading_from(self.path):
            names = self._names()
        if not is_model_or_empty(names):
            raise InputError(f"{self.path} exists and is not a model that tars wrote. Choose another --output.")
        if names and not overwrite:
            raise InputError(
                f"{self.path} holds a model from other data or settings. "
                "Choose another --output, or replace it with --overwrite."
            )

    def install(self, model: Path, record: dict[str, Any]) -> None:
        """Replace the model here with a copy of `model`, and keep the files that someone else put in the folder."""
        with writing_to(self.path), tempfile.TemporaryDirectory() as scratch:
            # `model` may be a cached folder, which must stay as it is.
            new = shutil.copytree(model, Path(scratch, "model"))
            files = sorted({RECORD_FILE, *files_in(StoragePath.of(new))})
            (new / RECORD_FILE).write_text(json.dumps(record | {"files": files}, indent=1), "utf-8")
            recover(self.path, self.check_lock)
            # A model without a record is taken to consist of the usual weights and the files that the new one has.
            old_files = self.record().get("files") or [*files, WEIGHTS_FILE, HEAD_FILE, LABEL_VECTORS_FILE]
            for name in files:
                # An older record names a subfolder in place of its files.
                if name not in old_files and name.split("/")[0] not in old_files and (self.path / name).exists():
                    raise InputError(f"tars did not write {self.path / name}. Move it, and run the command again.")
            replace_model(self.path, new, old_files, self.check_lock)

    def _names(self) -> list[str]:
        if not self.path.is_local:
            return list(files_in(self.path))
        if os.path.isfile(self.path.path):
            return [self.path.name]
        return [entry.location.name for entry in self.path.entries()]
