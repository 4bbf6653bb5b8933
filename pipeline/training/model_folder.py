"""The output folder of a training run, which holds the old model or the new one and never a mixture."""

import json
import shutil
from pathlib import Path
from typing import Any

from pipeline.durable import sync, writing_to
from tars_model.checkpoints.card import CARD_FILE
from tars_model.errors import InputError

RECORD_FILE = "training.json"


class ModelFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.incoming, self.outgoing = (self.path.with_name(f".{self.path.name}.{role}") for role in ("new", "old"))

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
        if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
            if not (self.path / CARD_FILE).exists():
                raise InputError(f"{self.path} exists and is not a model that tars wrote. Choose another --output.")
            if not overwrite:
                raise InputError(
                    f"{self.path} holds a model from other data or settings. "
                    "Choose another --output, or replace it with --overwrite."
                )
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
        with writing_to(self.path):
            for leftover in (self.incoming, self.outgoing):
                shutil.rmtree(leftover, ignore_errors=True)
            try:
                if self.path.exists():
                    # Without a record, only what would change the new model's scores is taken for the old one's.
                    ours = self.record().get("files") or [file.name for file in self.path.glob("*.safetensors")]
                    shutil.copytree(self.path, self.incoming, True, lambda at, _: ours if Path(at) == self.path else [])
                shutil.copytree(model, self.incoming, dirs_exist_ok=True)
                files = sorted({RECORD_FILE, *(entry.name for entry in model.iterdir())})
                (self.incoming / RECORD_FILE).write_text(json.dumps(record | {"files": files}, indent=1), "utf-8")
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
