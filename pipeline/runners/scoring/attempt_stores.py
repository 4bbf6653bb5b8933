"""Keeps the counts of lost tries where they outlive the workers that they are about."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.runners.session import beside_driver


@dataclass(frozen=True)
class FolderStore:
    """A store for one machine, where an actor's process would add a tenth to the time of a small run."""

    folder: Path

    def get(self, key: str) -> Any:
        """Return the value in the key's file, or None."""
        with suppress(FileNotFoundError, ValueError):  # a worker may be killed as it writes
            return json.loads((self.folder / key).read_bytes())

    def put(self, key: str, value: Any) -> None:
        """Write the key's file, or delete it if the value is None."""
        if value is None:
            (self.folder / key).unlink(missing_ok=True)
        else:
            (self.folder / key).write_text(json.dumps(value))


@dataclass(frozen=True)
class ActorStore:
    """A store for a cluster, kept by an actor beside the driver."""

    actor: Any

    def get(self, key: str) -> Any:
        """Ask the actor for a key's value."""
        import ray

        return ray.get(self.actor.get.remote(key))

    def put(self, key: str, value: Any) -> None:
        """Hand the actor a value, and wait until it has it."""
        import ray

        ray.get(self.actor.put.remote(key, value))


# A small key-value store that all of a run's workers can reach.
AttemptStore = FolderStore | ActorStore


@contextmanager
def folder_store() -> Iterator[AttemptStore]:
    """Yield a store in a temporary folder."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield FolderStore(Path(folder))


@contextmanager
def actor_store() -> Iterator[AttemptStore]:
    """Yield a store in a new actor."""
    import ray

    # Defined here, it travels whole, and its process need not import this package.
    class Attempts:
        def __init__(self) -> None:
            self.values: dict[str, Any] = {}

        def get(self, key: str) -> Any:
            return self.values.get(key)

        def put(self, key: str, value: Any) -> None:
            self.values[key] = value
            if value is None:
                del self.values[key]

    actor: Any = ray.remote(Attempts).options(**beside_driver()).remote()
    try:
        yield ActorStore(actor)
    finally:
        with suppress(ray.exceptions.RayError):
            ray.kill(actor)
