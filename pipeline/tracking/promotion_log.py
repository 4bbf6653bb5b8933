"""A promotion as an MLflow run: its settings, its figures, and a page for each model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pipeline.tracking.store import experiment_id

if TYPE_CHECKING:
    from mlflow import MlflowClient

EXPERIMENT = "tars-promotion"


def log_promotion(client: MlflowClient, decision: Mapping[str, Any], pages: Mapping[str, str]) -> str:
    """Gives the run's id. `pages` is by file name."""
    from mlflow.entities import Metric, Param

    name = f"{decision['name']}-{decision['version']}"
    run = client.create_run(experiment_id(client, EXPERIMENT), run_name=name).info
    figures = {
        key: decision[key] for key in ("candidate", "holder", "origin", "documents") if decision[key] is not None
    }
    client.log_batch(
        run.run_id,
        [Metric(key, value, run.start_time, 0) for key, value in figures.items()],
        [Param(key, str(value)) for key, value in decision.items() if key not in figures],
    )
    for file, page in pages.items():
        client.log_text(run.run_id, page, file)
    client.set_terminated(run.run_id)
    return run.run_id
