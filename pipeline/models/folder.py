"""The one writer of model folders, on a file system or in an object store."""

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
from pipeline.models.replacement import check_renameable, recover, replace_model
from pipeline.storage.errors import reading_from, writing_to
from pipeline.storage.locks import exclusive
from pipeline.storage.path import StoragePath
from tars_model import InputError
from tars_model.checkpoints.card import CARD_FILE
from tars_model.fingerprints import fingerprint_json

RECORD_FILE = "training.json"


class ModelFolder:
    def __init__(self, path: StoragePath) -> None:
        self.path = path.real
        # Raises if this run has lost the lease that stands in for a lock on some storage.
        self.check_lock: Callable[[], None] = lambda: None

    def local_copy(self) -> Path:
        return Path(self.path.path) if self.path.is_local else download_model(self.path)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        # A local folder is replaced whole, so its lock cannot be in it.
        local_lock = StoragePath.of(tars_home() / "locks" / fingerprint_json(str(self.path)))
        with exclusive(local_lock if self.path.is_local else self.path / "_lock", self.path) as self.check_lock:
            with writing_to(self.path):
                recover(self.path, self.check_lock)
            yield

    def record(self) -> dict[str, Any]:
        """How the model here was made; empty if that is not known."""
        with reading_from(self.path), suppress(ValueError):
            return (whole_copy(self.path) / RECORD_FILE).read_json() or {}
        return {}

    def check_writable(self, overwrite: bool) -> None:
        if self.path.is_local:
            check_renameable(Path(self.path.path))
        with reading_from(self.path):
            names = self._names()
        if names and CARD_FILE not in names:
            raise InputError(f"{self.path} exists and is not a model that tars wrote. Choose another --output.")
        if names and not overwrite:
            raise InputError(
                f"{self.path} holds a model from other data or settings. "
                "Choose another --output, or replace it with --overwrite."
            )

    def install(self, model: Path, record: dict[str, Any]) -> None:
        """Files that someone else put in the folder stay."""
        with writing_to(self.path), tempfile.TemporaryDirectory() as scratch:
            # `model` may be a cached folder, which must stay as it is.
            new = shutil.copytree(model, Path(scratch, "model"))
            files = sorted({RECORD_FILE, *os.listdir(model)})
            (new / RECORD_FILE).write_text(json.dumps(record | {"files": files}, indent=1), "utf-8")
            recover(self.path, self.check_lock)
            # Without a record, only what would change the new model's scores is taken for the old one's.
            old_names = self.record().get("files") or [name for name in self._names() if name.endswith(".safetensors")]
            replace_model(self.path, new, old_names, self.check_lock)

    def _names(self) -> list[str]:
        if not self.path.is_local:
            return list(files_in(self.path))
        return [self.path.name] if os.path.isfile(self.path.path) else [e.location.name for e in self.path.entries()]
