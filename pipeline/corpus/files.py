"""From paths, folders and globs to a list of Parquet files."""

import glob
import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from tars_model.errors import InputError, first_line, listing

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
log = logging.getLogger("tars")


@dataclass(frozen=True)
class InputFile:
    path: Path
    # Relative to the folder that holds all inputs, so that a corpus can move.
    name: str
    size: int
    modified_ns: int
    row_groups: tuple[int, ...]
    stored_schema: pa.Schema

    @property
    def rows(self) -> int:
        return sum(self.row_groups)

    @property
    def partitions(self) -> dict[str, str | None]:
        """Columns that are kept in folder names such as `day=2026-01-31`."""
        pairs = (part.split("=", 1) for part in self.name.split("/")[:-1] if "=" in part)
        return {
            key: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, value in pairs
            if key not in self.stored_schema.names
        }

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.stored_schema, *((key, pa.string()) for key in self.partitions)])


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(
            f"{path} does not exist. On a cluster, inputs must be on storage that all nodes see."
        ) from error
    except PermissionError as error:
        raise InputError(f"{path} cannot be read: permission denied. Correct its permissions.") from error
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{path} is not a readable Parquet file ({first_line(error)}). Convert, repair or remove it."
        ) from error


def find_inputs(inputs: Sequence[str], output: Path | None = None) -> list[InputFile]:
    """Each file once, in the order of their names. A folder's search leaves out `output`."""
    roots: list[Path] = []
    paths: dict[str, Path] = {}
    for given in inputs:
        root, found = _expand(given, output.resolve() if output else None)
        roots.append(root)
        for path in found:
            paths.setdefault(os.path.realpath(path), path)
    common = Path(os.path.commonpath(roots))
    with ThreadPoolExecutor(8) as readers:
        return list(readers.map(lambda path: _describe(path, common), sorted(paths.values())))


def _expand(given: str, output: Path | None) -> tuple[Path, list[Path]]:
    text = given.removeprefix("file://")
    if not text or "://" in text:
        raise InputError(f"The input {given!r} is not a path. Give a file on a local or mounted file system.")
    path = Path(os.path.abspath(os.path.expanduser(text)))
    if path.exists() and output and path.resolve().is_relative_to(output):
        raise InputError(f"The input {given} is in the output folder. Choose another --output.")
    if path.is_file():
        return path.parent, [path]
    if path.is_dir():
        root, candidates = path, list(_walk(path, set()))
    elif glob.has_magic(text):
        root = Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))
        matches = [Path(match) for match in glob.glob(str(path), recursive=True)]
        candidates = [
            file
            for match in matches
            if not any(map(_is_hidden, match.relative_to(root).parts))
            for file in (_walk(match, set()) if match.is_dir() else [match])
        ]
    else:
        raise InputError(f"The input {given} does not exist. Check the path.")
    candidates = [file for file in dict.fromkeys(candidates) if not (output and file.resolve().is_relative_to(output))]
    files = [file for file in candidates if is_parquet(file)]
    if not files:
        raise InputError(f"There is no Parquet file in {given}. Check the path, or convert the data to Parquet.")
    if others := sorted(set(candidates) - set(files)):
        log.warning("Left out of %s, as they are not Parquet: %s.", given, listing((file.name for file in others), 5))
    return root, files


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    with reading(folder):
        entries = sorted(entry for entry in folder.iterdir() if not _is_hidden(entry.name))
    for entry in entries:
        yield from _walk(entry, seen) if entry.is_dir() else [entry]


def is_parquet(path: Path) -> bool:
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return True
    if not path.is_file():
        return False
    with reading(path), path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _describe(path: Path, root: Path) -> InputFile:
    with reading(path):
        stat = path.stat()
        with pq.ParquetFile(path) as file:
            groups = tuple(file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
            schema = file.schema_arrow.remove_metadata()
    return InputFile(path, path.relative_to(root).as_posix(), stat.st_size, stat.st_mtime_ns, groups, schema)
