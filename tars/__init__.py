"""Offers the names of `pipeline.api`, under a name that a `pipeline.py` of your own does not hide."""

from tars.name_clash import share_the_name_pipeline

share_the_name_pipeline()

from pipeline.api import *  # noqa: E402, F403
from pipeline.api import __all__ as __all__  # noqa: E402
