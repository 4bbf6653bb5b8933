"""The output folder of a training run, which holds the old model or the new one and never a mixture."""

import errno
import json
import os
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.environment import tars_home
from pipeline.storage.durable import sync, writing_to
from pipeline.storage.locks import exclusive
from pipeline.storage.place import Place
from tars_model.checkpoints.card import CARD_FILE
from tars_model.errors import InputError
from tars_model.fingerprints import fingerprint_json

RECORD_FILE = "training.json"


def check_replaceable(folder: object, names: Collection[str], overwrite: bool) -> None:
    if names and CARD_FILE not in names:
        raise InputError(f"{folder} exists and is not a model that tars wrote. Choose another --output.")
    if names and not overwrite:
        raise InputError(
            f"{folder} holds a model from other data or settings. "
            "Choose another --output, or replace it with --overwrite."
        )


def old_files(record: dict[str, Any], names: Collection[str]) -> list[str]:
    """Without a record, only what would change the new model's scores is taken for the old one's."""
    return record.get("files") or [name for name in names if name.endswith(".safetensors")]


def recorded(model: Path, record: dict[str, Any]) -> str:
    return json.dumps(record | {"files": sorted({RECORD_FILE, *os.listdir(model)})}, indent=1)


def _is_mount_point(folder: Path) -> bool:
    """`ismount` misses a bind mount. Linux refuses a rename across one before it looks for the file."""
    absent = f".absent-{uuid.uuid4().hex}"
    try:
        os.rename(folder / absent, folder.parent / absent)
    except OSError as error:
        return error.errno == errno.EXDEV or os.path.ismount(folder)
    return False


class ModelFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.incoming, self.outgoing = (self.path.with_name(f".{self.path.name}.{role}") for role in ("new", "old"))
        # Raises if this run has lost the lease that stands in for a lock on some file systems.
        self.check_lock: Callable[[], None] = lambda: None

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        # The lock cannot be in the folder, which is replaced.
        lock = Place.of(tars_home() / "locks" / fingerprint_json(str(self.path)))
        with exclusive(lock, self.path) as self.check_lock:
            self.recover()
            yield

    def recover(self) -> None:
        """Undo a replacement that was killed between its two renames."""
        if self.outgoing.exists() and not self.path.exists():
            self.outgoing.rename(self.path)

    def record(self) -> dict[str, Any]:
        """How the model here was made; empty if that is not known."""
        try:
            return json.loads((self.path / RECORD_FILE).read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return {}

    def check_writable(self, overwrite: bool) -> None:
        if _is_mount_point(self.path):
            raise InputError(
                f"{self.path} is a mount point, so it cannot be replaced in one step as a model folder is. "
                f"Name a folder inside it, such as --output {self.path / 'model'}."
            )
        if self.path.exists():
            check_replaceable(self.path, os.listdir(self.path) if self.path.is_dir() else [self.path.name], overwrite)
        try:
            shutil.rmtree(self.incoming, ignore_errors=True)
            self.incoming.mkdir(parents=True)
            self.incoming.rmdir()
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path.parent}: {error.strerror}. Choose another --output."
            ) from error

    def install(self, model: Path, record: dict[str, Any]) -> None:
        """Files that someone else put in the folder stay."""
        self.check_lock()
        with writing_to(self.path):
            for leftover in (self.incoming, self.outgoing):
                shutil.rmtree(leftover, ignore_errors=True)
            try:
                if self.path.exists():
                    ours = old_files(self.record(), os.listdir(self.path))
                    shutil.copytree(self.path, self.incoming, True, lambda at, _: ours if Path(at) == self.path else [])
                shutil.copytree(model, self.incoming, dirs_exist_ok=True)
                (self.incoming / RECORD_FILE).write_text(recorded(model, record), "utf-8")
                for entry in self.incoming.rglob("*"):
                    if not entry.is_symlink():
                        sync(entry)
                if self.path.exists():
                    self.path.rename(self.outgoing)
                self.incoming.rename(self.path)
                sync(self.path.parent)
            finally:
                self.recover()
                for leftover in (self.incoming, self.outgoing):
                    shutil.rmtree(leftover, ignore_errors=True)
