"""Add a finished run to MLflow's SQLite database without importing MLflow, which takes longer than a small run does.

This writes the rows that MLflow's client writes, and only into the revision of its schema that a test compares.
"""

import json
import math
import os
import sqlite3
import time
import uuid
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pipeline.tracking.store import tracking_uri

SCHEMA_REVISION = "f4a9b2c7d1e6"
LABELS_FILE = "label_counts.json"
# MLflow cuts a longer parameter.
MOST_PARAM_CHARACTERS = 6000


def _connect() -> closing[sqlite3.Connection]:
    file = Path(tracking_uri().removeprefix("sqlite:///")).absolute()
    return closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True))


def find_experiment(name: str) -> tuple[int, str] | None:
    """Return an experiment's id and the URI of its artifacts, or None if only MLflow itself can log to it."""
    if not tracking_uri().startswith("sqlite:///") or {"MLFLOW_WORKSPACE", "MLFLOW_ENABLE_WORKSPACES"} & {*os.environ}:
        return None
    with suppress(sqlite3.Error), _connect() as database:
        return database.execute(
            "SELECT experiment_id, artifact_location FROM experiments, alembic_version WHERE version_num = ? AND "
            "name = ? AND workspace = 'default' AND lifecycle_stage = 'active' AND artifact_location LIKE 'file:///%'",
            (SCHEMA_REVISION, name),
        ).fetchone()
    return None


def add_run(experiment_name: str, record: Mapping[str, Any]) -> bool:
    """Add a scoring run's record in one transaction, and return whether that could be done."""
    experiment = find_experiment(experiment_name)
    metrics = record.get("metrics", {})
    if experiment is None or not all(map(math.isfinite, metrics.values())):
        return False
    run = uuid.uuid4().hex
    now = int(time.time() * 1000)
    artifacts = f"{experiment[1].rstrip('/')}/{run}/artifacts"
    params = [(key, str(value)[:MOST_PARAM_CHARACTERS], run) for key, value in record["params"].items()]
    with suppress(sqlite3.Error, OSError, UnicodeError), _connect() as database:
        with database:
            database.execute(
                "INSERT INTO runs (run_uuid, name, status, start_time, end_time, artifact_uri, experiment_id, "
                "source_type, source_name, entry_point_name, user_id, source_version, lifecycle_stage) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, 'UNKNOWN', '', '', 'unknown', '', 'active')",
                (run, record["name"], record["status"], int(record["began"] * 1000), now, artifacts, experiment[0]),
            )
            database.execute("INSERT INTO tags VALUES ('mlflow.runName', ?, ?)", (record["name"], run))
            database.executemany("INSERT INTO params VALUES (?, ?, ?)", params)
            for table in ("metrics", "latest_metrics"):
                database.executemany(
                    f"INSERT INTO {table} (key, value, timestamp, run_uuid, step, is_nan) VALUES (?, ?, ?, ?, 0, 0)",
                    [(key, value, now, run) for key, value in metrics.items()],
                )
            if "labels" in record:
                folder = Path(url2pathname(urlsplit(artifacts).path))
                folder.mkdir(parents=True)
                (folder / LABELS_FILE).write_text(json.dumps(record["labels"], indent=2))
        return True
    return False
