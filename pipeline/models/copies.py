"""Copy model folders to and from an object store. The module `replacement` explains `_incoming`."""

from pathlib import Path

from pipeline.storage.errors import reading_from
from pipeline.storage.path import Entry, StoragePath
from pipeline.storage.retries import INTERRUPTED_TRANSFER
from pipeline.storage.threads import in_parallel
from tars_model.cache import cached_folder
from tars_model.errors import InputError, TarsError
from tars_model.fingerprints import fingerprint_json

INCOMING = "_incoming"
COMPLETE = "_complete"


def files_in(folder: StoragePath) -> dict[str, Entry]:
    """Return a folder's files, keyed by their paths below it, but for locks and unfinished uploads."""
    entries = {e.location.path[len(folder.path) + 1 :]: e for e in folder.entries(recursive=True) if not e.is_folder}
    return {name: entry for name, entry in entries.items() if not name.startswith("_") and ".." not in name.split("/")}


def whole_copy(folder: StoragePath) -> StoragePath:
    """Return the folder that holds the whole model, which is `_incoming` in the middle of a replacement."""
    return folder / INCOMING if (folder / INCOMING / COMPLETE).exists() else folder


def download_model(folder: StoragePath) -> Path:
    """Download a model from an object store into the cache, unless it is there, and return its folder."""
    with reading_from(folder):
        source = whole_copy(folder)
        files = files_in(source)
    if not files:
        raise InputError(f"There is no model in {folder}. Check the path.")

    def download(target: Path) -> None:
        with reading_from(folder):
            copy_files(source, StoragePath.of(target))
            if whole_copy(folder) != source or files_in(source) != files:
                raise TarsError(f"The model {folder} was replaced while it was being read. Run the same command again.")

    state = [str(source), *([name, entry.size, entry.modified_ns] for name, entry in files.items())]
    return cached_folder(f"model-{fingerprint_json(state)}", download)


def copy_files(source: StoragePath, target: StoragePath) -> list[str]:
    """Copy a folder's files, check that each has arrived with its full size, and return their names."""

    def copy(name: str) -> None:
        (target / name).parent.make()
        (source / name).copy_to(target / name)

    originals = files_in(source)
    in_parallel(copy, list(originals))
    copies = files_in(target)
    for name, original in originals.items():
        if name not in copies or copies[name].size != original.size:
            raise OSError(f"{INTERRUPTED_TRANSFER}: {name} did not arrive whole")
    return list(originals)
