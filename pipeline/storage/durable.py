"""Make local writes survive a crash."""

import os
from collections.abc import Mapping
from pathlib import Path

from pipeline.storage.threads import in_parallel


def sync(path: Path) -> None:
    """Flush a file or a folder to its disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        if not path.is_dir():  # some file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def commit_in_folder(names: Mapping[Path, str], folder: Path) -> None:
    """Move finished files into a folder under their new names, each at once and durably."""
    in_parallel(sync, list(names))
    for finished, name in names.items():
        finished.replace(folder / name)
    sync(folder)
