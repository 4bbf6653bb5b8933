"""Name the layouts that results can have."""

from typing import Literal

import pyarrow as pa

from tars_model.catalog import Catalog
from tars_model.decisions.decider import PAIR_SCHEMA, result_schema
from tars_model.decisions.wide import wide_schema

Layout = Literal["documents", "pairs", "wide"]


def layout_schema(layout: str, catalog: Catalog) -> pa.Schema:
    """Return the result columns of a layout."""
    if layout == "pairs":
        return PAIR_SCHEMA
    return wide_schema(catalog) if layout == "wide" else result_schema(catalog)
