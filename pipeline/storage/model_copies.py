"""Model folders in an object store, where nothing can be renamed.

A new model is first uploaded whole to `_incoming`. While that copy is marked complete it is the model, so the files
beside it can be replaced one by one.
"""

from pathlib import Path

from pipeline.corpus.files import in_parallel
from pipeline.storage.durable import reaching
from pipeline.storage.place import Entry, Place
from pipeline.storage.retries import INTERRUPTED_TRANSFER
from tars_model.cache import cached_folder
from tars_model.errors import InputError, TarsError
from tars_model.fingerprints import fingerprint_json

INCOMING, COMPLETE = "_incoming", "_complete"


def files_in(folder: Place) -> dict[str, Entry]:
    """By their paths below it, without bookkeeping."""
    entries = {e.place.path[len(folder.path) + 1 :]: e for e in folder.entries(recursive=True) if not e.is_folder}
    return {name: entry for name, entry in entries.items() if not name.startswith("_") and ".." not in name.split("/")}


def whole_copy(folder: Place) -> Place:
    return folder / INCOMING if (folder / INCOMING / COMPLETE).exists() else folder


def download_model(folder: Place) -> Path:
    with reaching(folder):
        source = whole_copy(folder)
        files = files_in(source)
    if not files:
        raise InputError(f"There is no model in {folder}. Check the path.")

    def download(target: Path) -> None:
        with reaching(folder):
            copy_files(source, Place.of(target), list(files))
            if whole_copy(folder) != source or files_in(source) != files:
                raise TarsError(f"The model {folder} was replaced while it was being read. Run the same command again.")

    state = [str(source), *([name, entry.size, entry.modified_ns] for name, entry in files.items())]
    return cached_folder(f"model-{fingerprint_json(state)}", download)


def copy_files(source: Place, target: Place, names: list[str]) -> None:
    """It returns only once a listing shows each file with the size that it had."""

    def copy(name: str) -> None:
        (target / name).parent.make()
        (source / name).copy_to(target / name)

    originals = files_in(source)
    in_parallel(copy, names)
    copies = files_in(target)
    for name in names:
        if name not in copies or name not in originals or copies[name].size != originals[name].size:
            raise OSError(f"{INTERRUPTED_TRANSFER}: {name} did not arrive whole")
