"""This package holds labels, their tasks and trees, and reads and writes catalog files."""

from tars_model.catalog.labels import Catalog, CatalogSource, Label, check_template

__all__ = ["Catalog", "CatalogSource", "Label", "check_template"]
