"""Local writes that survive a crash."""

import os
from pathlib import Path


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
    sync(finished)
    finished.replace(final)
    sync(final.parent)
