"""Copy small files out of an object store, for readers that take only local paths."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.storage.errors import reading_from
from pipeline.storage.path import StoragePath
from tars_model import InputError


@contextmanager
def local_copy(location: StoragePath) -> Iterator[Path]:
    """Give a local path with the file's content. Errors that name the copy are reworded to name the original."""
    if location.is_local:
        yield Path(location.path)
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, location.name)
        with reading_from(location):
            if not (entry := location.entry()) or entry.is_folder:
                raise InputError(f"The file {location} does not exist. Check the path.")
            location.copy_to(StoragePath.of(copy))
        try:
            yield copy
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(location))) from error
