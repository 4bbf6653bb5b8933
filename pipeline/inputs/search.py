"""Find the files in a folder or under a glob, without opening any."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import product, takewhile

from pipeline.environment import tars_home
from pipeline.inputs.base import Scope
from pipeline.storage.errors import reading_from
from pipeline.storage.path import Entry, StoragePath, is_hidden
from tars_model.checkpoints.card import CARD_FILE, WEIGHTS_FILE
from tars_model.errors import InputError, listing
from tars_model.tables.formats import FORMAT_NAMES, FORMATS
from tars_model.tables.text_files import suffix_of

# The name, a mark in a path, and the remedy, for each format whose folders also hold deleted and replaced rows.
_TABLE_FORMATS = [
    ("Delta Lake", r"/_delta_log(/|$)", "Give that folder itself, ending with /, and it is read through its log."),
    ("Hudi", r"/\.hoodie(/|$)", "Export its present rows to Parquet, and give that."),
    (
        "Iceberg",
        r"/metadata/[^/]+\.metadata\.json(\.gz)?$",
        "Give it as iceberg:NAMESPACE.TABLE, or give the newest .metadata.json file in its folder metadata.",
    ),
]
_VECTORS_FILE = re.compile(r"rows-\d{12}-\d{12}\.parquet")
_SPLIT_NAME = re.compile(r"(?<![a-z])(train|test|validation|valid|val|dev)(?:ing)?(?![a-z])")


def search(path: StoragePath, is_folder: bool, scope: Scope) -> tuple[StoragePath, dict[StoragePath, Entry]]:
    """Return the folder where a search starts, and the files that it finds, by their real paths."""
    if not is_folder and not glob.has_magic(path.path):
        raise InputError(f"The input {path} does not exist. Check the path. For a Hub dataset, write NAME:SPLIT.")
    fixed_parts = takewhile(lambda part: not glob.has_magic(part), path.path.split("/"))
    root = path if is_folder else path.at("/".join(fixed_parts) or "/")
    with reading_from(path):
        if path.is_local:
            starts = [path.path] if is_folder else glob.glob(path.path, recursive=True)
            listed = entries = [entry for start in starts for entry in _walk(start, set())]
        else:
            listed = root.entries(recursive=True)
            pattern = [] if is_folder else _below(root, path.path)
            entries = [entry for entry in listed if _starts_with(_below(root, entry.location.path), pattern)]
    skipped = [other.real for other in [scope.output, *scope.left_out] if other] + _our_folders(root, listed)
    visible = (e for e in entries if not e.is_folder and not any(map(is_hidden, _below(root, e.location.path))))
    found: dict[StoragePath, Entry] = {}
    for entry in visible:
        real = entry.location.real
        if not any(other.holds(real) for other in skipped) and not _VECTORS_FILE.fullmatch(real.name):
            found.setdefault(real, entry)
    folders = {entry.location.parent for entry in found.values()}
    unlisted = {_above_partitions(folder) for folder in (folders if path.is_local and not is_folder else [root])}
    markers = [
        marker for folder in unlisted for marker in _table_markers(folder, is_listed=is_folder and folder == root)
    ]
    _refuse_table_formats([*listed, *markers], folders)
    if not found:
        raise no_documents(path)
    if is_folder and scope.split:
        _refuse_several_splits(root, found.values())
    return root, found


def no_documents(given: object) -> InputError:
    """Return the error for inputs that hold no documents."""
    return InputError(
        f"There is no {FORMAT_NAMES} file with documents in {given}. Check the path, or convert the data."
    )


def _our_folders(root: StoragePath, listed: Iterable[Entry]) -> list[StoragePath]:
    """Return the saved models in a listing, and TARS_HOME, unless the search starts inside one of them."""
    cards = [entry.location for entry in listed if entry.location.name == CARD_FILE]
    with reading_from(root):
        models = [card.parent for card in cards if (card.parent / WEIGHTS_FILE).exists()]
    return [folder.real for folder in [*models, StoragePath.of(tars_home())] if not folder.real.holds(root.real)]


def _refuse_table_formats(entries: Iterable[Entry], folders_read: Collection[StoragePath]) -> None:
    for entry, (name, marker, remedy) in product(entries, _TABLE_FORMATS):
        match = re.search(marker, entry.location.path)
        table = match and entry.location.at(entry.location.path[: match.start()])
        if table and any(map(table.holds, folders_read)):
            raise InputError(f"{table} is a table of {name}, whose files also hold deleted and replaced rows. {remedy}")


def _above_partitions(folder: StoragePath) -> StoragePath:
    while "=" in folder.name:
        folder = folder.parent
    return folder


def _table_markers(top: StoragePath, is_listed: bool) -> list[Entry]:
    """Return the marks of a table format that a search for some of a table's partitions or files would miss."""
    markers: list[Entry | None] = []
    with suppress(OSError):  # a role may be allowed to list no more than the input
        if not is_listed:
            markers += [(top / "_delta_log").entry(), (top / ".hoodie").entry()]
        if top.name == "data":
            markers += (top.parent / "metadata").entries()
    return list(filter(None, markers))


def _refuse_several_splits(root: StoragePath, entries: Iterable[Entry]) -> None:
    names = ["/".join(_below(root, entry.location.path)) for entry in entries]
    # A text file's own name is its document's.
    paths = [
        os.path.dirname(name) if suffix_of(name) == ".txt" else name for name in names if suffix_of(name) in FORMATS
    ]
    splits = {match[1]: path for path in paths if (match := _SPLIT_NAME.search(path.lower()))}
    if len(splits) > 1:
        raise InputError(
            f"{root} holds the splits {listing(sorted(splits))}, which would be read as one. "
            f"Give the files of one, such as {root / splits[min(splits)]}, or a glob that matches them."
        )


def _walk(path: str, seen: set[str]) -> Iterator[Entry]:
    """List the files under a local path. Links are followed, and a hidden folder is listed but not entered."""
    if not os.path.isdir(path):
        # A link to nothing is listed too, and reported when it is opened.
        with suppress(FileNotFoundError):  # a writer's temporary file may go at any moment
            stat = os.stat(path) if os.path.exists(path) else os.lstat(path)
            yield Entry(StoragePath(path), False, stat.st_size, stat.st_mtime_ns)
    elif (real := os.path.realpath(path)) not in seen:
        seen.add(real)
        with reading_from(path):
            names = sorted(os.listdir(path))
        for name in names:
            inner = os.path.join(path, name)
            yield from [Entry(StoragePath(inner), True, 0, 0)] if is_hidden(name) else _walk(inner, seen)


def _below(folder: StoragePath, path: str) -> list[str]:
    return path[len(folder.path) :].strip("/").split("/")


def _starts_with(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Return whether the pattern matches the path, or one of its folders."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_starts_with(parts[skipped:], pattern[1:]) for skipped in range(len(parts) + 1))
    return bool(parts) and fnmatchcase(parts[0], pattern[0]) and _starts_with(parts[1:], pattern[1:])
