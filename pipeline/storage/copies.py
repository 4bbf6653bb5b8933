"""Local copies of small files in an object store, for readers that take only paths."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.storage.durable import reaching
from pipeline.storage.place import Place, is_uri
from tars_model import Catalog, InputError
from tars_model.catalog import CatalogSource


@contextmanager
def local_copy(place: Place) -> Iterator[Path]:
    """Errors that name the copy are reworded to name the original."""
    if place.is_local:
        yield Path(place.path)
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, place.name)
        with reaching(place):
            if not (entry := place.entry()) or entry.is_folder:
                raise InputError(f"The file {place} does not exist. Check the path.")
            place.copy_to(Place.of(copy))
        try:
            yield copy
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(place))) from error


def catalog_file(labels: object) -> Place | None:
    """None where the labels are given as they are."""
    if isinstance(labels, str | os.PathLike) and (is_uri(labels) or os.path.isfile(os.path.expanduser(labels))):
        return Place.of(labels)
    return None


def load_catalog(source: CatalogSource) -> Catalog:
    if not is_uri(source):
        return Catalog.load(source)
    with local_copy(Place.of(str(source))) as path:
        return Catalog.load(path)
