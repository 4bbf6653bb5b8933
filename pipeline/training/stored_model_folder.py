"""The output folder of a training run, in an object store. `model_copies` has the order that keeps it whole."""

import json
from collections.abc import Iterator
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

    @property
    def path(self) -> Path:
        return download_model(self.place)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with exclusive(self.place / "_lock", self.place):
            self._move_in()
            yield

    def record(self) -> dict[str, Any]:
        with reaching(self.place):
            return _record_in(whole_copy(self.place))

    def check_writable(self, overwrite: bool) -> None:
        with reaching(self.place):
            check_replaceable(self.place, list(files_in(self.place)), overwrite)

    def install(self, model: Path, record: dict[str, Any]) -> None:
        with writing_to(self.place):
            self._move_in()
            present = files_in(self.place)
            ours = old_files(self.record(), present)
            copy_files(Place.of(model), self.incoming, list(files_in(Place.of(model))))
            (self.incoming / RECORD_FILE).write(recorded(model, record).encode())
            (self.incoming / COMPLETE).write_json([name for name in present if name.split("/")[0] in ours])
            self._move_in()

    def _move_in(self) -> None:
        """Finishes a replacement, or clears away an upload that did not end."""
        with writing_to(self.place):
            if (outgoing := (self.incoming / COMPLETE).read_json()) is not None:
                names = list(files_in(self.incoming))
                copy_files(self.incoming, self.place, names)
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
