"""Labels, their tasks, and the files that hold them."""

from tars_model.catalog.labels import Catalog, CatalogSource, Label, check_template

__all__ = ["Catalog", "CatalogSource", "Label", "check_template"]
