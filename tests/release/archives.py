"""Unpacks what a release stored, and compares results with what it answered."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pyarrow as pa

from benchmarks.services import tars_in_process
from tests.release import interface
from tests.release.commands import ORIGIN
from tests.tiny import assert_same_rows

HERE = Path(__file__).parent
SHOWN = json.loads((HERE / "interface.json").read_text())


def unpack(name, folder, with_registry=True):
    """Fill `folder` from an archive, and return what the release answered."""
    with tarfile.open(HERE / name) as archive:
        wanted = (member for member in archive if with_registry or not member.name.startswith("./home"))
        archive.extractall(folder, wanted, filter="data")
    if with_registry:
        _move_artifacts(folder)
    return json.loads((folder / "expected.json").read_text())


def _move_artifacts(folder):
    """Correct the absolute paths in MLflow's database."""
    columns = {
        "experiments": ["artifact_location"],
        "runs": ["artifact_uri"],
        "model_versions": ["source", "storage_location"],
    }
    with closing(sqlite3.connect(folder / "home/mlflow.db")) as database, database:
        for table, names in columns.items():
            for name in names:
                database.execute(f"UPDATE {table} SET {name} = replace({name}, ?, ?)", [ORIGIN, str(folder)])


def tars(line):
    code, result = tars_in_process(*line.split())
    assert code == 0, result
    return result


def assert_same(found, expected):
    assert_same_rows(pa.Table.from_pylist(found), pa.Table.from_pylist(expected))


def texts_of(stored, model):
    return [row["text"] for row in stored["predictions"][model]]


def without_texts(rows):
    return [{key: value for key, value in row.items() if key != "text"} for row in rows]


def lost_keys(released, result):
    """Return the keys of a release's `--json` that the manual shows and that `result` lacks."""
    shown = {key for key in interface.json_keys(released) if set(key.split(".")) <= set(SHOWN["words"])}
    return shown - interface.json_keys(result)
