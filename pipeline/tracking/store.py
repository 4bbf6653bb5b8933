"""The MLflow store: the server that MLFLOW_TRACKING_URI names, or SQLite under TARS_HOME."""

from __future__ import annotations

import logging
import os
import re
import shlex
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pipeline.environment import environment, tars_home
from tars_model.errors import TarsError, first_line

if TYPE_CHECKING:
    from mlflow import MlflowClient

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",  # its own default waits four minutes for a server that is down
    "MLFLOW_LOG_UV_FILES": "false",
    "MLFLOW_UV_AUTO_DETECT": "false",
}


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{tars_home() / 'mlflow.db'}"


def without_password(text: str) -> str:
    return re.sub(r"(?<=://)[^/@\s]*@", "", text)


def how_to_open() -> str:
    uri = without_password(tracking_uri())
    if uri.startswith("http"):
        return uri
    return f"mlflow ui --backend-store-uri {shlex.quote(uri)}"


@contextmanager
def mlflow_client() -> Iterator[MlflowClient]:
    """A client whose failures become errors that name the store."""
    uri = tracking_uri()
    quiet = not logging.getLogger("tars").isEnabledFor(logging.DEBUG)
    with environment({name: os.environ.get(name, value) for name, value in _DEFAULTS.items()}):
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException
        from sqlalchemy.exc import SQLAlchemyError

        loggers = [logging.getLogger(name) for name in ("mlflow", "alembic", "urllib3") if quiet]
        levels = [logger.level for logger in loggers]
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="mlflow|sqlalchemy|alembic")
                if not os.environ.get("MLFLOW_TRACKING_URI"):
                    tars_home().mkdir(parents=True, exist_ok=True)
                yield MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)
        except (MlflowException, SQLAlchemyError) as error:
            raise TarsError(
                without_password(f"MLflow at {uri} failed: {first_line(error)[:300]}. ")
                + "Check MLFLOW_TRACKING_URI and the server, then run the same command again."
            ) from error
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


def experiment_id(client: MlflowClient, default_name: str) -> str:
    from mlflow.exceptions import MlflowException

    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or default_name
    if client.get_experiment_by_name(name) is None:
        # A database's default is ./mlruns, wherever the command happens to run; a server has a place of its own.
        is_server = tracking_uri().startswith(("http", "databricks"))
        try:
            return client.create_experiment(name, None if is_server else (tars_home() / "artifacts").as_uri())
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another run was faster
                raise
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        raise MlflowException(f"the experiment {name!r} can be neither made nor found")
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id
