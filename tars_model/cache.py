"""Caches folders that are built once per machine, however many processes ask at the same time."""

import atexit
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from tars_model.errors import TarsError

MOST_BYTES = 8 << 30
UNUSED_SECONDS = 30 * 24 * 3600
# An entry that was used more recently may belong to a run that is still going.
IN_USE_SECONDS = 6 * 3600
_temporary_root: Path | None = None


class CacheError(TarsError):
    """The cache cannot be written."""


class CacheEntry(NamedTuple):
    """An entry of any cache, with its size in bytes and the time of its last use."""

    location: Any
    size: int
    last_used: float


def entries_to_drop(entries: Iterable[CacheEntry], most_bytes: int) -> list[Any]:
    """Return the locations of the least recently used entries, until the rest fit the bound or may be in use."""
    dropped = []
    total = 0
    for entry in sorted(entries, key=lambda entry: -entry.last_used):
        total += entry.size
        if total > most_bytes and time.time() - entry.last_used > IN_USE_SECONDS:
            dropped.append(entry.location)
    return dropped


def use_temporary_cache() -> None:
    """Keep the cache in a temporary folder for the rest of this process."""
    global _temporary_root
    _temporary_root = Path(tempfile.mkdtemp(prefix="tars-cache-"))
    atexit.register(shutil.rmtree, _temporary_root, ignore_errors=True)


def cache_root() -> Path:
    """Return the folder that holds the cache."""
    if _temporary_root:
        return _temporary_root
    if home := os.environ.get("TARS_HOME"):
        return Path(home).expanduser().absolute() / "cache"
    import platformdirs  # not at the top: a bare GPU box has only torch, transformers and pyarrow

    return platformdirs.user_cache_path("tars")


def cached_folder(key: str, build: Callable[[Path], None]) -> Path:
    """Return the folder for `key`, which `build` fills if it is missing. It appears whole or not at all."""
    root = cache_root()
    folder = root / key
    if os.path.isdir(folder):
        with suppress(OSError):  # a read-only cache is still usable
            os.utime(folder)
        return folder
    partial = root / f"{key}.partial"
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f"{key}.lock"):
            if not folder.is_dir():
                _drop_unused(root)
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                try:
                    build(partial)
                    partial.rename(folder)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        raise CacheError(
            f"The cache {root} cannot be written: {error.strerror or error}. "
            "Free some space there, or set TARS_HOME to a folder that can be written."
        ) from error
    return folder


def _drop_unused(root: Path) -> None:
    """Delete the entries that have long gone unused or do not fit. Nightly training adds an export for every model."""
    entries = []
    for folder in root.iterdir():
        with suppress(OSError):
            if folder.is_dir() and folder.name.startswith(("onnx-", "tokeniser-", "model-", "check-")):
                size = sum(file.stat().st_size for file in folder.rglob("*"))
                entries.append(CacheEntry(folder, size, folder.stat().st_mtime))
    unused = [entry.location for entry in entries if time.time() - entry.last_used > UNUSED_SECONDS]
    for folder in [*unused, *entries_to_drop(entries, MOST_BYTES)]:
        shutil.rmtree(folder, ignore_errors=True)
