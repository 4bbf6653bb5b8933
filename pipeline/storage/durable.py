"""Local writes that survive a crash."""

import os
from collections.abc import Mapping
from pathlib import Path

from pipeline.storage.threads import in_parallel


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        if not path.is_dir():  # some file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def commit(finished: Path, final: Path) -> None:
    commit_in_folder({finished: final.name}, final.parent)


def commit_in_folder(names: Mapping[Path, str], folder: Path) -> None:
    """Each finished file takes its name in the folder."""
    in_parallel(sync, list(names))
    for finished, name in names.items():
        finished.replace(folder / name)
    sync(folder)
