"""Putting a new model where an old one is, so that a reader finds one or the other whenever the writer is killed.

A file system renames folders. A store cannot, so there the model is first uploaded whole to `_incoming`. While that
copy is marked complete it is the model, and the files beside it can be replaced one by one.
"""

import errno
import os
import shutil
import uuid
from collections.abc import Callable, Collection
from pathlib import Path

from pipeline.models.copies import COMPLETE, INCOMING, copy_files, files_in
from pipeline.storage.durable import sync
from pipeline.storage.path import StoragePath
from tars_model import InputError


def replace_model(target: StoragePath, new: Path, old_names: Collection[str], check_lock: Callable[[], None]) -> None:
    """`old_names` are the old model's files and folders. Any others stay."""
    if target.is_local:
        _replace_by_renaming(Path(target.path), new, old_names)
        return
    outgoing = [name for name in files_in(target) if name.split("/")[0] in old_names]
    copy_files(StoragePath.of(new), target / INCOMING)
    check_lock()
    (target / INCOMING / COMPLETE).write_json(outgoing)
    _move_in(target, StoragePath.of(new), outgoing, check_lock)


def recover(target: StoragePath, check_lock: Callable[[], None]) -> None:
    """Finishes or undoes a replacement that was stopped."""
    check_lock()
    if target.is_local:
        _undo_renaming(Path(target.path))
    elif (outgoing := (target / INCOMING / COMPLETE).read_json()) is not None:
        _move_in(target, target / INCOMING, outgoing, check_lock)
    else:
        (target / INCOMING).delete_folder()


def check_renameable(folder: Path) -> None:
    if _is_mount_point(folder):
        raise InputError(
            f"{folder} is a mount point, so it cannot be replaced in one step as a model folder is. "
            f"Name a folder inside it, such as --output {folder / 'model'}."
        )
    try:
        _beside(folder, "new").mkdir(parents=True)
        _beside(folder, "new").rmdir()
    except OSError as error:
        raise InputError(f"Cannot write to {folder.parent}: {error.strerror}. Choose another --output.") from error


def _move_in(target: StoragePath, source: StoragePath, outgoing: list[str], check_lock: Callable[[], None]) -> None:
    copied = copy_files(source, target)
    check_lock()
    for name in set(outgoing) - set(copied):
        (target / name).delete()
    (target / INCOMING / COMPLETE).delete()
    (target / INCOMING).delete_folder()


def _beside(folder: Path, role: str) -> Path:
    return folder.parent / f".{folder.name}.{role}"


def _replace_by_renaming(folder: Path, new: Path, old_names: Collection[str]) -> None:
    incoming = _beside(folder, "new")
    try:
        if folder.exists():
            shutil.copytree(
                folder, incoming, symlinks=True, ignore=lambda at, _: old_names if Path(at) == folder else []
            )
        shutil.copytree(new, incoming, dirs_exist_ok=True)
        for entry in incoming.rglob("*"):
            if not entry.is_symlink():
                sync(entry)
        if folder.exists():
            folder.rename(_beside(folder, "old"))
        incoming.rename(folder)
        sync(folder.parent)
    finally:
        _undo_renaming(folder)


def _undo_renaming(folder: Path) -> None:
    if _beside(folder, "old").exists() and not folder.exists():
        _beside(folder, "old").rename(folder)
    for role in ("new", "old"):
        shutil.rmtree(_beside(folder, role), ignore_errors=True)


def _is_mount_point(folder: Path) -> bool:
    """`ismount` misses a bind mount. Linux refuses a rename across one before it looks for the file."""
    absent = f".absent-{uuid.uuid4().hex}"
    try:
        os.rename(folder / absent, folder.parent / absent)
    except OSError as error:
        return error.errno == errno.EXDEV or os.path.ismount(folder)
    return False
