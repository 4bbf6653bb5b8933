"""Logs a finished scoring run, from a process of its own, so that no state of MLflow's can hold the run up."""

from __future__ import annotations

import json
import logging
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.tracking.store import experiment_id, mlflow_client, tracking_uri, without_password
from tars_model.errors import first_line

if TYPE_CHECKING:
    from pipeline.output.manifest import Manifest
    from pipeline.scoring.run import ScoreResult

EXPERIMENT = "tars-scoring"
SERVER_SECONDS = 15
# A new database is first given its tables, which must not be cut short.
SQLITE_SECONDS = 90
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "4"}

log = logging.getLogger("tars")


def log_scoring_run(result: ScoreResult, manifest: Manifest) -> None:
    counts = ("documents", "scored", "pairs", "seconds", "documents_per_second")
    record = {
        "name": Path(result.output).name,
        "params": {
            "output": result.output,
            "model": result.model["name"],
            **{f"model_{key}": value for key, value in result.model.items() if key != "name"},
            "catalog_fingerprint": manifest.catalog_fingerprint,
            **manifest.settings,
        },
        "metrics": {name: getattr(result, name) for name in counts}
        | {f"status_{status}": count for status, count in result.statuses.items()},
        "labels": result.labels,
    }
    seconds = SQLITE_SECONDS if tracking_uri().startswith("sqlite") else SERVER_SECONDS
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=json.dumps(record),
            capture_output=True,
            text=True,
            timeout=seconds,
            env=os.environ | _IMPATIENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        problem = (child.stderr.strip().splitlines() or ["no reason given"])[-1] if child.returncode else None
    except subprocess.TimeoutExpired:
        problem = f"{tracking_uri()} gave no answer in {seconds} s"
    except OSError as error:
        problem = str(error)
    if problem:
        log.warning("The output is complete, but the run was not logged to MLflow: %s", without_password(problem))


def _write(record: dict[str, Any]) -> None:
    with mlflow_client() as client:
        from mlflow.entities import Metric, Param

        now = int(time.time() * 1000)
        began = now - int(record["metrics"]["seconds"] * 1000)
        run = client.create_run(experiment_id(client, EXPERIMENT), began, run_name=record["name"]).info.run_id
        client.log_batch(
            run,
            [Metric(name, value, now, 0) for name, value in record["metrics"].items()],
            [Param(name, str(value)) for name, value in record["params"].items()],
        )
        client.log_dict(run, record["labels"], "label_counts.json")
        client.set_terminated(run)


if __name__ == "__main__":
    try:
        _write(json.load(sys.stdin))
    except Exception as error:
        sys.exit(first_line(error.__cause__ or error)[:300])
