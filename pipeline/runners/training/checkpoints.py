"""Keeps a training run's checkpoints in `--storage`, each as a zip file whose checksums show that it is whole.

Ray Train's own are not used: its upload hides a refused file, and it needs a permission on the whole bucket.
"""

import shutil
import tempfile
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

from pipeline.storage.errors import reading_from, writing_to
from pipeline.storage.path import StoragePath
from pipeline.storage.retries import with_retries

MODEL_FOLDER = "model"
PROGRESS_FILE = "progress.json"
STATE_FILE = "state.safetensors"
# The kept model's answers on the validation rows, or else on some training rows.
ANSWERS_FILE = "answers.parquet"
KEPT = 2
_PREFIX = "checkpoint-"
_FINAL_SUFFIX = "-final.zip"


@dataclass(frozen=True)
class Checkpoints:
    """The folder of one run's checkpoints."""

    folder: StoragePath

    def save(self, content: Path, step: int, is_final: bool) -> None:
        """Store a folder as the newest checkpoint, and only then delete the older ones."""
        name = f"{_PREFIX}{step:09}-{time.time_ns()}{_FINAL_SUFFIX if is_final else '.zip'}"
        with writing_to(self.folder):
            self.folder.make()
            with_retries(_write_zip, content, self.folder / name)
            others = [file for file in self._newest_first() if file.name != name]
            for file in others[KEPT - 1 :]:
                file.delete()

    def restore(self, target: Path, final_only: bool = False) -> bool:
        """Unpack the newest whole checkpoint into the empty folder `target`, and return whether there was one."""
        with reading_from(self.folder):
            files = self._newest_first()
        if final_only:
            files = [file for file in files if file.name.endswith(_FINAL_SUFFIX)]
        return any(_unpack(file, target) for file in files)

    def _newest_first(self) -> list[StoragePath]:
        files = [entry.location for entry in self.folder.entries() if not entry.is_folder]
        return sorted((file for file in files if file.name.startswith(_PREFIX)), reverse=True)


def _write_zip(content: Path, file: StoragePath) -> None:
    with file.create() as stream, zipfile.ZipFile(stream, "w") as archive:
        for path in sorted(content.rglob("*")):
            archive.write(path, path.relative_to(content))


def _unpack(file: StoragePath, target: Path) -> bool:
    """Unpack a checkpoint. If a kill cut it short, delete it, so that it displaces no whole one, and return False."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, file.name)
        with reading_from(file):
            file.copy_to(StoragePath.of(copy))
        try:
            with writing_to(target), zipfile.ZipFile(copy) as archive:
                archive.extractall(target)
        except zipfile.BadZipFile:
            with writing_to(file):
                shutil.rmtree(target)
                target.mkdir()
                file.delete()
            return False
    return True
