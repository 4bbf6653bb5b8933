"""Gets a model's files to nodes that share no disk with the driver and need no access to the Hub or to MLflow."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray

from pipeline.runners.session import is_embedded
from tars_model.cache import cached_folder
from tars_model.checkpoints.checkpoint import Checkpoint

PIECE_BYTES = 64 << 20


@dataclass(frozen=True)
class ShippedModel:
    """A checkpoint whose files are in Ray's object store."""

    checkpoint: Checkpoint
    home_node: str
    pieces: dict[str, list[Any]]

    @classmethod
    def send(cls, checkpoint: Checkpoint) -> ShippedModel:
        """Put a checkpoint's files in the object store, unless Ray has only this machine."""
        pieces: dict[str, list[Any]] = {}
        for name in () if is_embedded() else checkpoint.files:
            with (checkpoint.folder / name).open("rb") as file:
                pieces[name] = []
                while piece := file.read(PIECE_BYTES):
                    pieces[name].append(ray.put(piece))
        return cls(checkpoint, ray.get_runtime_context().get_node_id(), pieces)

    def receive(self) -> Checkpoint:
        """Return the checkpoint with a folder on this node, which is cached."""
        if ray.get_runtime_context().get_node_id() == self.home_node:
            return self.checkpoint
        return replace(self.checkpoint, folder=cached_folder(f"model-{self.checkpoint.fingerprint}", self._unpack))

    def _unpack(self, folder: Path) -> None:
        for name, pieces in self.pieces.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as file:
                for piece in pieces:
                    file.write(ray.get(piece))
