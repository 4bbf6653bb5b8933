"""The output folder of a training run, in an object store. `model_copies` has the order that keeps it whole."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.storage.durable import reaching, writing_to
from pipeline.storage.locks import exclusive
from pipeline.storage.model_copies import COMPLETE, INCOMING, copy_files, download_model, files_in, whole_copy
from pipeline.storage.place import Place
from pipeline.training.model_folder import RECORD_FILE, ModelFolder, check_replaceable, old_files, recorded


class StoredModelFolder:
    def __init__(self, place: Place) -> None:
        self.place, self.incoming = place, place / INCOMING
        # Raises if this run has lost its lease.
        self.check_lock: Callable[[], None] = lambda: None

    @property
    def path(self) -> Path:
        return download_model(self.place)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with exclusive(self.place / "_lock", self.place) as self.check_lock:
            with writing_to(self.place):
                self._recover()
            yield

    def record(self) -> dict[str, Any]:
        with reaching(self.place):
            return _record_in(whole_copy(self.place))

    def check_writable(self, overwrite: bool) -> None:
        with reaching(self.place):
            check_replaceable(self.place, list(files_in(self.place)), overwrite)

    def install(self, model: Path, record: dict[str, Any]) -> None:
        with writing_to(self.place), tempfile.TemporaryDirectory() as scratch:
            # `model` may be a cached folder, which must stay as it is.
            shutil.copytree(model, scratch, dirs_exist_ok=True)
            Path(scratch, RECORD_FILE).write_text(recorded(model, record), "utf-8")
            local = Place.of(scratch)
            self._recover()
            present = files_in(self.place)
            ours = old_files(self.record(), present)
            outgoing = [name for name in present if name.split("/")[0] in ours]
            copy_files(local, self.incoming, list(files_in(local)))
            self.check_lock()
            (self.incoming / COMPLETE).write_json(outgoing)
            self._move_in(local, outgoing)

    def _recover(self) -> None:
        """Finishes a replacement, or clears away an upload that did not end."""
        self.check_lock()
        outgoing = (self.incoming / COMPLETE).read_json()
        if outgoing is None:
            self.incoming.delete_folder()
        else:
            self._move_in(self.incoming, outgoing)

    def _move_in(self, source: Place, outgoing: list[str]) -> None:
        names = list(files_in(source))
        copy_files(source, self.place, names)
        self.check_lock()
        for name in set(outgoing) - set(names):
            (self.place / name).delete()
        (self.incoming / COMPLETE).delete()
        self.incoming.delete_folder()


def _record_in(folder: Place) -> dict[str, Any]:
    try:
        return (folder / RECORD_FILE).read_json() or {}
    except json.JSONDecodeError:
        return {}


def model_folder(place: Place) -> ModelFolder | StoredModelFolder:
    return ModelFolder(Path(place.path)) if place.is_local else StoredModelFolder(place)
