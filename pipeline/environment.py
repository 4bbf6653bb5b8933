"""Look at the process's environment: where tars keeps its state, its variables, its logs and its extras."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from tars_model.errors import InputError


def tars_home() -> Path:
    """Return the folder that holds MLflow's database, checkpoints and locks."""
    home = os.environ.get("TARS_HOME")
    return Path(home).expanduser().absolute() if home else platformdirs.user_data_path("tars")


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Raise an error with the install command if a module of one of this package's extras is missing."""
    if find_spec(module) is None:
        raise InputError(f"{purpose} needs {module}: pip install 'tars-pipeline[{extra}]'")


@contextmanager
def quiet_loggers(*names: str) -> Iterator[None]:
    """Silence these libraries' logs for the length of a block, unless the run is verbose."""
    with ExitStack() as stack:
        if not logging.getLogger("tars").isEnabledFor(logging.DEBUG):
            for logger in map(logging.getLogger, names):
                stack.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL)
        yield


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the length of a block."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
