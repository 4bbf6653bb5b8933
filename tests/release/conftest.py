import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.release.interface import ORIGIN

HERE = Path(__file__).parent


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Makes a copy of what the release stored the working folder, and gives what the release answered."""
    with tarfile.open(HERE / "stored.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    _move_artifacts(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/home/mlflow.db")
    return json.loads((tmp_path / "expected.json").read_text())


def _move_artifacts(folder):
    """MLflow's database holds absolute paths."""
    columns = {
        "experiments": ["artifact_location"],
        "runs": ["artifact_uri"],
        "model_versions": ["source", "storage_location"],
    }
    with closing(sqlite3.connect(folder / "home/mlflow.db")) as database, database:
        for table, names in columns.items():
            for name in names:
                database.execute(f"UPDATE {table} SET {name} = replace({name}, ?, ?)", [ORIGIN, str(folder)])
