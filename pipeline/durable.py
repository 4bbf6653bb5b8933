"""Writes that survive a crash, and locks that do not."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tars_model.errors import InputError, TarsError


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


def write_whole(path: Path, text: str) -> None:
    partial = path.with_name(f"_{path.name.lstrip('_')}.partial")
    try:
        partial.write_text(text, encoding="utf-8")
        commit(partial, path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def writing_to(place: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TarsError(
            f"Cannot write to {place}: {error.strerror or error}. Finished work is kept. "
            "Free some space or correct the permissions, then run the same command to carry on."
        ) from error


@contextmanager
def exclusive(lock: Path, guarded: object) -> Iterator[None]:
    """Refuse a second run. The kernel drops the lock with its process, so a killed run leaves none to clear."""
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise InputError(
            f"Cannot write to {guarded}: {error.strerror}. Choose a folder that can be written."
        ) from error
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another run is using {guarded}. Wait for it to end, or choose another.") from None
        except OSError as error:
            raise InputError(
                f"{guarded} is on a file system without locks ({error.strerror}). Choose one that has them."
            ) from error
        yield
    finally:
        os.close(descriptor)
