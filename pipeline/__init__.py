"""Runs TARS models over corpora. It offers the names of `pipeline.api`, where each command is a function."""

from pipeline.api import *  # noqa: F403
from pipeline.api import __all__ as __all__
