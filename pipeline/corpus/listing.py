"""From paths, folders and globs to a list of files, without opening any."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import Literal

from pipeline.storage.durable import reaching
from pipeline.storage.place import Entry, Place
from tars_model.errors import InputError

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
Role = Literal["named", "found", "beside Parquet"]


@dataclass(frozen=True)
class Listed:
    path: Place
    # Relative to the folder that holds all inputs, so that a corpus can move.
    name: str
    size: int
    modified_ns: int
    # How sure it is that the file is meant as documents.
    role: Role


def list_inputs(inputs: Sequence[str], output: Place | None = None, leave_out: Sequence[Place] = ()) -> list[Listed]:
    """Each file once, in the order of their names. A search skips `output` and `leave_out`."""
    skipped = [place.real for place in [output, *leave_out] if place]
    roots: list[Place] = []
    found: dict[Place, tuple[Entry, Role]] = {}
    for given in inputs:
        with reaching(place := Place.of(given)):
            own = place.file_or_folder()
            if own and output and output.real.holds(place.real):
                raise InputError(f"The input {place} is in the output folder. Choose another --output.")
            if own and not own.is_folder:
                roots.append(place.parent)
                found[place.real] = own, "named"
                continue
            root, entries = _search(place) if own else _match(place)
        kept = [(real, e) for e in entries for real in [e.place.real] if not any(s.holds(real) for s in skipped)]
        if not kept:
            raise no_documents(place)
        has_parquet = any(entry.place.name.lower().endswith(PARQUET_SUFFIXES) for _, entry in kept)
        roots.append(root)
        for real, entry in kept:
            found.setdefault(real, (entry, "beside Parquet" if has_parquet else "found"))
    start = len(_common_folder(roots))
    return [
        Listed(entry.place, _full_name(entry.place)[start:].lstrip("/"), entry.size, entry.modified_ns, role)
        for entry, role in sorted(found.values(), key=lambda item: _full_name(item[0].place).split("/"))
    ]


def no_documents(given: object) -> InputError:
    return InputError(f"There is no Parquet, JSON Lines or CSV file in {given}. Check the path, or convert the data.")


def is_hidden(name: str) -> bool:
    is_bookkeeping = name.endswith("_$folder$") or name == "lost+found"
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or is_bookkeeping


def _full_name(place: Place) -> str:
    return place.path if place.is_local else f"/{place.scheme}/{place.path}"


def _common_folder(roots: Sequence[Place]) -> str:
    folder = os.path.commonpath([_full_name(root) for root in roots])
    while "=" in os.path.basename(folder):  # a partition stays a column when it is the only one given
        folder = os.path.dirname(folder)
    return folder


def _search(folder: Place) -> tuple[Place, list[Entry]]:
    if folder.is_local:
        return folder, list(_walk(folder.path, set()))
    files = [entry for entry in folder.entries(recursive=True) if not entry.is_folder]
    return folder, [file for file in files if not any(map(is_hidden, _below(folder, file.place.path)))]


def _walk(path: str, seen: set[str]) -> Iterator[Entry]:
    if not os.path.isdir(path):
        # A link to nothing is listed too, and reported when it is opened.
        with suppress(FileNotFoundError):  # a writer's temporary file may go at any moment
            stat = os.stat(path) if os.path.exists(path) else os.lstat(path)
            yield Entry(Place(path), False, stat.st_size, stat.st_mtime_ns)
    elif (real := os.path.realpath(path)) not in seen:
        seen.add(real)
        with reaching(path):
            names = sorted(os.listdir(path))
        for name in names:
            if not is_hidden(name):
                yield from _walk(os.path.join(path, name), seen)


def _match(pattern: Place) -> tuple[Place, list[Entry]]:
    if not glob.has_magic(pattern.path):
        raise InputError(f"The input {pattern} does not exist. Check the path.")
    root = pattern.at("/".join(takewhile(lambda part: not glob.has_magic(part), pattern.path.split("/"))) or "/")
    if pattern.is_local:
        matches = [
            path for path in glob.glob(pattern.path, recursive=True) if not any(map(is_hidden, _below(root, path)))
        ]
        return root, [entry for path in matches for entry in _walk(path, set())]
    parts = _below(root, pattern.path)
    return root, [entry for entry in _search(root)[1] if _starts_with(_below(root, entry.place.path), parts)]


def _below(folder: Place, path: str) -> list[str]:
    return path[len(folder.path) :].strip("/").split("/")


def _starts_with(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the pattern matches the path, or one of its folders."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_starts_with(parts[skipped:], pattern[1:]) for skipped in range(len(parts) + 1))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _starts_with(parts[1:], pattern[1:])
