"""Replace a saved model, so that a reader finds the old one or the new one even if the writer is killed.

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
from tars_model.checkpoints.card import CARD_FILE


def replace_model(target: StoragePath, new: Path, old_files: Collection[str], check_lock: Callable[[], None]) -> None:
    """Put the files of `new` in `target`, and delete `old_files`. Any other files stay."""
    if target.is_local:
        _replace_by_renaming(Path(target.path), new, old_files)
        return
    outgoing = [name for name in files_in(target) if name in old_files]
    copy_files(StoragePath.of(new), target / INCOMING)
    check_lock()
    (target / INCOMING / COMPLETE).write_json(outgoing)
    _move_in(target, StoragePath.of(new), outgoing, check_lock)


def recover(target: StoragePath, check_lock: Callable[[], None]) -> None:
    """Finish or undo a replacement that was stopped."""
    check_lock()
    if target.is_local:
        _undo_renaming(Path(target.path))
    elif (outgoing := (target / INCOMING / COMPLETE).read_json()) is not None:
        _move_in(target, target / INCOMING, outgoing, check_lock)
    elif is_model_or_empty(files_in(target)):  # in any other folder, `_incoming` is not ours
        (target / INCOMING).delete_folder()


def is_model_or_empty(names: Collection[str]) -> bool:
    """Return whether a folder with files of these names is empty, or holds a model that tars saved."""
    return not names or (CARD_FILE in names and any(name.endswith(".safetensors") for name in names))


def check_renameable(folder: Path) -> None:
    """Refuse a local folder that cannot be replaced by renaming another."""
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
    return folder.parent / f".{folder.name}.tars-{role}"


def _replace_by_renaming(folder: Path, new: Path, old_files: Collection[str]) -> None:
    def old_files_in(at: str, names: list[str]) -> list[str]:
        paths = (Path(at, name) for name in names)
        return [path.name for path in paths if path.is_file() and path.relative_to(folder).as_posix() in old_files]

    incoming = _beside(folder, "new")
    try:
        if folder.exists():
            shutil.copytree(folder, incoming, symlinks=True, ignore=old_files_in)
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
    """Return whether a folder is a mount point, including a bind mount, which `ismount` misses."""
    # Linux refuses a rename across mounts before it looks for the file.
    absent = f".absent-{uuid.uuid4().hex}"
    try:
        os.rename(folder / absent, folder.parent / absent)
    except OSError as error:
        return error.errno == errno.EXDEV or os.path.ismount(folder)
    return False
