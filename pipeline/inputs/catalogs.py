"""Loads catalogs from this machine or from an object store."""

import os

from pipeline.storage.copies import local_copy
from pipeline.storage.path import StoragePath, is_uri
from tars_model import Catalog
from tars_model.catalog.labels import CatalogSource


def catalog_file(labels: object) -> StoragePath | None:
    """Return the file that `labels` names, or None if it is the labels themselves."""
    if isinstance(labels, str | os.PathLike) and (is_uri(labels) or os.path.isfile(os.path.expanduser(labels))):
        return StoragePath.of(labels)
    return None


def load_catalog(source: CatalogSource, encoding: str | None = None, tree: bool = False) -> Catalog:
    """Load a catalog as `Catalog.load` does, or from a URI."""
    if not is_uri(source):
        return Catalog.load(source, encoding, tree)
    with local_copy(StoragePath.of(str(source))) as path:
        return Catalog.load(path, encoding, tree)
