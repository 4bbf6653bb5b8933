"""Folders that are built once per machine, however many processes ask at the same time."""

import atexit
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from tars_model.errors import TarsError

UNUSED_SECONDS = 30 * 24 * 3600
_temporary_root: Path | None = None


class CacheError(TarsError):
    pass


def use_temporary_cache() -> None:
    """For the rest of this process."""
    global _temporary_root
    _temporary_root = Path(tempfile.mkdtemp(prefix="tars-cache-"))
    atexit.register(shutil.rmtree, _temporary_root, ignore_errors=True)


def cache_root() -> Path:
    if _temporary_root:
        return _temporary_root
    if home := os.environ.get("TARS_HOME"):
        return Path(home).expanduser().absolute() / "cache"
    import platformdirs  # not at the top: a bare GPU box has only torch, transformers and pyarrow

    return platformdirs.user_cache_path("tars")


def cached_folder(key: str, build: Callable[[Path], None]) -> Path:
    """The folder for `key`, which `build` fills if it is missing. It appears whole or not at all."""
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
    """Nightly training would otherwise leave an export behind for every model."""
    for entry in root.iterdir():
        with suppress(OSError):
            is_ours = entry.is_dir() and entry.name.startswith(("onnx-", "tokeniser-", "model-", "check-"))
            if is_ours and time.time() - entry.stat().st_mtime > UNUSED_SECONDS:
                shutil.rmtree(entry)
