"""Log a promotion as an MLflow run, with its settings, its figures and any pages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pipeline.tracking.store import experiment_id, log_values

if TYPE_CHECKING:
    from mlflow import MlflowClient

EXPERIMENT = "tars-promotion"
_METRICS = ("candidate", "holder", "origin", "documents")


def log_promotion(client: MlflowClient, decision: Mapping[str, Any], pages: Mapping[str, str]) -> str:
    """Log the decision and the pages, which are keyed by file name, and return the run's id."""
    name = f"{decision['name']}-{decision['version']}"
    run_id = client.create_run(experiment_id(client, EXPERIMENT), run_name=name).info.run_id
    metrics = {key: decision[key] for key in _METRICS if decision[key] is not None}
    params = {key: value for key, value in decision.items() if key not in metrics}
    log_values(client, run_id, params, metrics)
    for file, page in pages.items():
        client.log_text(run_id, page, file)
    client.set_terminated(run_id)
    return run_id
