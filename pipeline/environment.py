"""Where this tool keeps its state, and temporary changes to the process's environment."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def tars_home() -> Path:
    home = os.environ.get("TARS_HOME")
    return Path(home).expanduser().absolute() if home else platformdirs.user_data_path("tars")


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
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
