"""Connect to the MLflow store: the server that MLFLOW_TRACKING_URI names, or SQLite under TARS_HOME."""

from __future__ import annotations

import gc
import logging
import os
import shlex
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from pipeline.environment import environment, quiet_loggers, tars_home
from pipeline.messages import without_password
from tars_model.errors import InputError, TarsError, first_line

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
_WITHOUT_RETRIES = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "PGCONNECT_TIMEOUT": "5",
}
ARTIFACTS_VARIABLE = "TARS_MLFLOW_ARTIFACTS"
# MLflow imports these modules for some stores, but does not install their packages.
_STORE_PACKAGES = {
    "boto3": "boto3",
    "botocore": "boto3",
    "google": "google-cloud-storage",
    "azure": "azure-storage-blob",
    "psycopg": "psycopg[binary]",
    "psycopg2": "psycopg2-binary",
}
log = logging.getLogger("tars")


def tracking_uri() -> str:
    """Return the address of the store, with any password that it holds."""
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{tars_home() / 'mlflow.db'}"


def how_to_open() -> str:
    """Return the URL of MLflow's pages, or the command that serves them."""
    uri = without_password(tracking_uri())
    if uri.startswith("http"):
        return uri
    return f"mlflow ui --backend-store-uri {shlex.quote(uri)}"


def _quiet_defaults() -> AbstractContextManager[None]:
    return environment({name: os.environ.get(name, value) for name, value in _DEFAULTS.items()})


def import_mlflow() -> None:
    """Import MLflow ahead of its first use, without connecting to the store."""
    was_collecting = gc.isenabled()
    gc.disable()  # the import makes little garbage, and looking for it would double the time
    try:
        with _quiet_defaults():
            import mlflow

            if not tracking_uri().startswith("http"):
                import mlflow.store.tracking.sqlalchemy_store  # noqa: F401
    finally:
        if was_collecting:
            gc.enable()


@contextmanager
def mlflow_client(retry: bool = True) -> Iterator[MlflowClient]:
    """Yield a quiet client, and turn its failures into errors that name the store."""
    uri = tracking_uri()
    registry = os.environ.get("MLFLOW_REGISTRY_URI") or uri
    _check_supported(registry)
    import_mlflow()
    with _quiet_defaults(), environment({} if retry else _WITHOUT_RETRIES):
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException
        from sqlalchemy import NullPool, create_engine
        from sqlalchemy.exc import SQLAlchemyError

        try:
            with quiet_loggers("mlflow", "alembic", "urllib3"), warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="mlflow|sqlalchemy|alembic")
                if not os.environ.get("MLFLOW_TRACKING_URI"):
                    tars_home().mkdir(parents=True, exist_ok=True)
                if _is_shared_database() and not retry:  # MLflow itself would try to connect for 100 s
                    create_engine(uri, poolclass=NullPool).connect().close()
                yield MlflowClient(uri, registry)
        except ModuleNotFoundError as error:
            if not (package := _STORE_PACKAGES.get((error.name or "").split(".")[0])):
                raise
            raise InputError(
                without_password(f"MLflow at {uri} needs the package {package} for its database or its artifacts. ")
                + f"Run `pip install {shlex.quote(package)}`."
            ) from error
        except (MlflowException, SQLAlchemyError) as error:
            raise TarsError(
                without_password(f"MLflow at {uri} failed: {first_line(error)[:300]}. ")
                + "Check MLFLOW_TRACKING_URI and the server, then run the same command again."
            ) from error


@contextmanager
def ignoring(*error_codes: str) -> Iterator[None]:
    """Suppress the MLflow errors that have one of these codes."""
    try:
        yield
    except Exception as error:
        if getattr(error, "error_code", None) not in error_codes:
            raise


def _check_supported(registry: str) -> None:
    if registry.startswith(("databricks-uc", "uc:")):
        raise InputError(
            f"The registry {without_password(registry)} is a Unity Catalog, which tars does not support. "
            "Set MLFLOW_TRACKING_URI and MLFLOW_REGISTRY_URI to an MLflow server or a database."
        )
    if registry.startswith("databricks"):
        log.warning("Databricks is not supported. Models are looked for in its workspace registry, not Unity Catalog.")


def _is_shared_database() -> bool:
    return tracking_uri().startswith(("postgresql", "mysql", "mssql"))


def _artifact_location(experiment: str) -> str | None:
    """Return where a new experiment keeps its artifacts, or None to let the server decide."""
    if location := os.environ.get(ARTIFACTS_VARIABLE):
        return location
    if tracking_uri().startswith(("http", "databricks")):
        return None
    if _is_shared_database():
        raise InputError(
            f"The MLflow database {without_password(tracking_uri())} is shared, so its new experiment {experiment!r} "
            f"needs a place for artifacts that every machine can read. Set {ARTIFACTS_VARIABLE} to an s3:// or gs:// "
            "URI, or to a folder that all of them mount."
        )
    return _local_artifacts()


def _local_artifacts() -> str:
    # A database's default is ./mlruns, wherever the command happens to run.
    return (tars_home() / "artifacts").as_uri()


def experiment_name(default: str) -> str:
    """Return the name of the experiment to log to."""
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or default


def experiment_id(client: MlflowClient, default_name: str) -> str:
    """Return the id of the experiment to log to, creating or restoring it if necessary."""
    name = experiment_name(default_name)
    if client.get_experiment_by_name(name) is None:
        with ignoring("RESOURCE_ALREADY_EXISTS"):  # another run was faster
            return client.create_experiment(name, _artifact_location(name))
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        raise TarsError(f"MLflow can neither create nor find the experiment {name!r}. Check your permissions.")
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    if _is_shared_database() and experiment.artifact_location == _local_artifacts():
        log.warning(
            "The experiment %r keeps its artifacts in %s, so other machines cannot load its models. "
            "Set MLFLOW_EXPERIMENT_NAME to a new name, and %s to a shared place.",
            name,
            experiment.artifact_location,
            ARTIFACTS_VARIABLE,
        )
    return experiment.experiment_id


def log_values(client: MlflowClient, run_id: str, params: Mapping[str, Any], metrics: Mapping[str, float]) -> None:
    """Log a run's parameters and its final metrics in one request."""
    from mlflow.entities import Metric, Param

    now = int(time.time() * 1000)
    points = [Metric(key, value, now, 0) for key, value in metrics.items()]
    client.log_batch(run_id, points, [Param(key, str(value)) for key, value in params.items()])
