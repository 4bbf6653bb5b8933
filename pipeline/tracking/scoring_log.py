"""Log a scoring run, so that a slow or broken MLflow cannot delay the scoring.

A run goes straight into a SQLite database that is ready for it. For any other store, a child process runs MLflow.
"""

from __future__ import annotations

import gc
import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pipeline.messages import without_password
from pipeline.tracking.sqlite_runs import LABELS_FILE, add_run, find_experiment
from pipeline.tracking.store import (
    experiment_id,
    experiment_name,
    import_mlflow,
    log_values,
    mlflow_client,
    tracking_uri,
)
from tars_model.errors import InputError, first_line

if TYPE_CHECKING:
    from pipeline.output.manifest import Manifest
    from pipeline.storage.path import StoragePath

EXPERIMENT = "tars-scoring"
SERVER_SECONDS = 10
# MLflow creates the tables of a new database on first use, which must not be interrupted.
SQLITE_SECONDS = 90
_METRICS = ("documents", "scored", "pairs", "seconds", "documents_per_second")

log = logging.getLogger("tars")


class ScoringLog:
    """A context manager that collects a scoring run's settings and counts, and has them logged on exit."""

    def __init__(self) -> None:
        self.record: dict[str, Any] = {}
        self.child: subprocess.Popen[str] | None = None

    def start_importing(self) -> None:
        """Start the child early if it will be needed, since MLflow is slow to import."""
        if not find_experiment(experiment_name(EXPERIMENT)):
            self._started_child()

    def _started_child(self) -> subprocess.Popen[str]:
        """Return the child, which leaves the store alone until it is told to connect."""
        # This package comes first, in case the user has another module named `pipeline`.
        search_path = [str(Path(__file__).parents[2]), *sys.path]
        self.child = self.child or subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(search_path)},
            start_new_session=True,  # so that it outlives Ctrl-C, and can record it
        )
        return self.child

    def begin(self, output: StoragePath, manifest: Manifest) -> None:
        """Record the run's settings, and tell the child to connect to the store."""
        model = manifest.model.model_dump(exclude_none=True, exclude={"cache_entry"})
        params = {
            "output": str(output),
            "model": model.pop("name"),
            "catalog_fingerprint": manifest.catalog_fingerprint,
        }
        params |= {f"model_{key}": value for key, value in model.items()} | manifest.settings
        self.record = {"name": output.name, "began": time.time(), "params": params}
        self.start_importing()
        if self.child and (pipe := self.child.stdin):
            with suppress(OSError):  # a child that has died is reported on exit
                os.write(pipe.fileno(), b"\n")

    def __enter__(self) -> Self:
        return self

    def add(self, result: Mapping[str, Any], succeeded: bool) -> None:
        """Record the run's result, which has the keys of `tars score --json`."""
        statuses = {f"status_{status}": count for status, count in result["statuses"].items()}
        self.record |= {
            "metrics": {name: result[name] for name in _METRICS} | statuses,
            "labels": result["labels"],
            "status": "FINISHED" if succeeded else "FAILED",
        }

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if not self.record:
            if self.child:
                with self.child:
                    self.child.kill()
            return
        record = {"status": "KILLED" if kind is KeyboardInterrupt else "FAILED"} | self.record
        if not self.child and add_run(experiment_name(EXPERIMENT), record):
            return
        seconds = SQLITE_SECONDS if tracking_uri().startswith("sqlite") else SERVER_SECONDS
        with self._started_child() as child:
            try:
                # A child that starts only now has not had its first line.
                errors = child.communicate("\n" + json.dumps(record), seconds)[1]
                problem = (errors.strip().splitlines() or ["no reason given"])[-1] if child.returncode else None
            except subprocess.TimeoutExpired:
                child.kill()
                problem = f"{tracking_uri()} gave no answer in {seconds} s"
        if problem and kind is None:
            log.warning("The scores are written, but the run was not logged to MLflow: %s", without_password(problem))


def _serve() -> None:
    """Run the child: connect at the first line of input, then log the JSON record that follows."""
    gc.disable()  # it only slows the import, in a process that makes little garbage
    import_mlflow()
    if not sys.stdin.readline():
        return
    with suppress(Exception), mlflow_client(retry=False) as client:  # a store that is down now may be up by the end
        experiment_id(client, EXPERIMENT)
    if not (text := sys.stdin.read()):
        return
    record = json.loads(text)
    with mlflow_client(retry=False) as client:
        began = int(record["began"] * 1000)
        run = client.create_run(experiment_id(client, EXPERIMENT), began, run_name=record["name"]).info.run_id
        log_values(client, run, record["params"], record.get("metrics", {}))
        client.set_terminated(run, record["status"])
        if "labels" in record:
            client.log_dict(run, record["labels"], LABELS_FILE)


if __name__ == "__main__":
    try:
        _serve()
    except Exception as error:
        cause = error if isinstance(error, InputError) else error.__cause__ or error
        print(first_line(cause)[:400], file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # unloading MLflow takes as long as the logging did
