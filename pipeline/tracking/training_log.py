"""Log a training run to MLflow: its settings, curves, model and registered version."""

from __future__ import annotations

import logging
import math
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import tars_model
from pipeline.messages import without_password
from pipeline.tracking.registry import register_run
from pipeline.tracking.store import experiment_id, ignoring, log_values, mlflow_client
from tars_model import Catalog
from tars_model.checkpoints.card import CATALOG_FILE
from tars_model.checkpoints.foreign import read_json
from tars_model.decisions.decider import result_schema
from tars_model.errors import TarsError, first_line

if TYPE_CHECKING:
    from mlflow import MlflowClient

EXPERIMENT = "tars-training"
MODEL_ARTIFACT = "model"
MOST_CURVE_POINTS = 1000
SECONDS_BETWEEN_WRITES = 5
_LOGGED_TAG = "tars.model_logged"
_MODEL_REQUIREMENTS = (
    *("chardet", "filelock", "numpy", "onnx", "onnxruntime", "pandas", "platformdirs", "pyarrow", "pyyaml"),
    *("model2vec-rs", "safetensors", "scipy", "tokenizers", "torch", "transformers", "lxml", "mail-parser-reply"),
)

# Where tracking is optional, MLflow's first failure is a warning, and turns it off.
Tracking = Literal["required", "optional", "off"]

log = logging.getLogger("tars")


@contextmanager
def training_log(
    run_id: str | None, name: str, settings: dict[str, Any], tracking: Tracking = "required"
) -> Iterator[TrainingLog]:
    """Resume the MLflow run `run_id` if the store has it, or start a new one, and end it with the block."""
    run = TrainingLog(tracking)
    run.start(run_id, name, settings)
    try:
        yield run
    except BaseException as error:
        with suppress(Exception):  # the first error is the one to report
            run.end("KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED")
        raise
    run.end("FINISHED")


def _connected(method: Callable[..., Any]) -> Callable[..., Any]:
    """Give a method its `self.client`, or skip it with tracking off. Where that is optional, a failure is a warning."""

    def call(run: TrainingLog, *args: Any, **kwargs: Any) -> Any:
        if run.tracking == "off":
            return None
        try:
            with mlflow_client(retry=run.tracking == "required") as run.client:
                return method(run, *args, **kwargs)
        except Exception as error:  # each artifact store has errors of its own
            if run.tracking == "required":
                raise
            run.tracking = "off"
            cause = without_password(first_line(error.__cause__ or error))[:300]
            log.warning("Learning goes on, but is not logged to MLflow: %s", cause)

    return call


class TrainingLog:
    """The log that a training run reports to, which is one MLflow run. With tracking off, it keeps nothing."""

    client: MlflowClient

    def __init__(self, tracking: Tracking = "off") -> None:
        self.tracking = tracking
        self.id = ""
        self.has_warned = False
        self.last_steps: dict[str, int] = {}
        # Each is a metric's name, value, time in milliseconds and step.
        self.queued: list[tuple[str, float, int, int]] = []
        self.next_write = 0.0

    @_connected
    def start(self, run_id: str | None, name: str, settings: dict[str, Any]) -> None:
        """Resume or create the run, and log its settings."""
        run = None
        if run_id:
            with ignoring("RESOURCE_DOES_NOT_EXIST"):
                run = self.client.get_run(run_id)
        if run is None or run.info.lifecycle_stage != "active":
            run = self.client.create_run(experiment_id(self.client, EXPERIMENT), run_name=name)
        self.id = run.info.run_id
        self.has_model = _LOGGED_TAG in run.data.tags
        if not self.has_model:
            self.client.update_run(self.id, "RUNNING")
            log_values(self.client, self.id, settings, {})
        # A resumed run repeats the steps after its last checkpoint, which must not be drawn twice.
        for key in run.data.metrics:
            self.last_steps[key] = max(point.step for point in self.client.get_metric_history(self.id, key))

    @_connected
    def end(self, status: str) -> None:
        """Give the run its final status."""
        self.client.set_terminated(self.id, status)

    @_connected
    def check_artifact_store(self) -> None:
        """Write the smallest of the model's files, which `log_model` writes again."""
        if self.has_model:
            return
        try:
            self.client.log_text(self.id, "\n".join(_requirements()), f"{MODEL_ARTIFACT}/requirements.txt")
        except ModuleNotFoundError:
            raise
        except Exception as error:  # each store's client has errors of its own
            location = without_password(self.client.get_run(self.id).info.artifact_uri)
            raise TarsError(
                f"MLflow cannot write artifacts to {location}: {first_line(error)[:300]}. "
                "Check that store and its credentials, then run the same command again."
            ) from error

    @_connected
    def describe_sources(self, **names: str) -> None:
        """Record the names as tags, since a resumed run may have other names, and parameters cannot change."""
        for key, value in names.items():
            self.client.set_tag(self.id, key, without_password(value)[:5000])

    def add(self, step: int, metrics: dict[str, float], steps: int = 1) -> None:
        """Queue the metrics, thinning the loss curve to at most `MOST_CURVE_POINTS`."""
        if "loss" in metrics and step % math.ceil(steps / MOST_CURVE_POINTS):
            return
        for key, value in metrics.items():
            if step > self.last_steps.get(key, -1):
                self.last_steps[key] = step
                self.queued.append((key, value, int(time.time() * 1000), step))

    def flush(self, now: bool = True) -> None:
        """Send the queued metrics. If the store is away they stay queued, and training goes on."""
        if self.queued and (now or time.monotonic() > self.next_write):
            try:
                self._send_queued()
            except Exception as error:
                if not self.has_warned:
                    log.warning("MLflow is not taking metrics (%s). Training goes on.", first_line(error)[:200])
                self.has_warned = True
            self.next_write = time.monotonic() + SECONDS_BETWEEN_WRITES

    @_connected
    def _send_queued(self) -> None:
        from mlflow.entities import Metric

        self.client.log_batch(self.id, [Metric(*point) for point in self.queued])
        self.queued = []

    @_connected
    def log_pages(self, pages: Iterable[tuple[str, str]]) -> None:
        """Attach the pages as artifacts."""
        for file, page in pages:
            self.client.log_text(self.id, page, file)

    @_connected
    def log_model(self, folder: Path, files: list[str]) -> None:
        """Upload the model as a pyfunc, unless the run has it already. Other files in its folder are left out."""
        import mlflow.pyfunc

        self.flush()
        if self.has_model:
            return
        with tempfile.TemporaryDirectory() as scratch:
            data = Path(scratch, "tars")
            for name in files:
                (data / name).parent.mkdir(parents=True, exist_ok=True)
                copy = shutil.copytree if (folder / name).is_dir() else shutil.copy
                copy(folder / name, data / name)
            # With its code beside it, the model can be served where this package is not installed.
            mlflow.pyfunc.save_model(
                Path(scratch, MODEL_ARTIFACT),
                loader_module="tars_model.pyfunc",
                data_path=data,
                code_paths=[str(Path(tars_model.__file__).parent)],
                signature=_signature(Catalog.from_records(read_json(folder / CATALOG_FILE))),
                pip_requirements=_requirements(),
            )
            self.client.log_artifacts(self.id, f"{scratch}/{MODEL_ARTIFACT}", MODEL_ARTIFACT)
        self.client.log_artifact(self.id, str(folder / CATALOG_FILE))
        self.client.set_tag(self.id, _LOGGED_TAG, "true")

    @_connected
    def register(self, name: str) -> int:
        """Register the run's model, and return its version."""
        return register_run(self.client, name, self.id, MODEL_ARTIFACT)


def _requirements() -> list[str]:
    return [f"{package}=={version(package).split('+')[0]}" for package in _MODEL_REQUIREMENTS]


def _signature(catalog: Catalog) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
    from mlflow.types.schema import Array, Object, Property

    scored = Object([Property("label", DataType.string), Property("score", DataType.double)])
    lists = {"labels": Array(DataType.string), "scores": Array(scored), "path": Array(DataType.string)}
    columns: list[Any] = []
    for field in result_schema(catalog):
        kind = lists.get(field.name, DataType.double if field.type == "float32" else DataType.string)
        columns.append(ColSpec(kind, field.name, required=field.name in (*lists, "status")))
    params = [
        ParamSpec("labels", DataType.string, [], (-1,)),
        ParamSpec("template", DataType.string, ""),
        ParamSpec("multi_label", DataType.boolean, False),
        ParamSpec("raw_text", DataType.boolean, False),
        ParamSpec("force_label", DataType.boolean, False),
    ]
    # With a named input, MLflow would drop a lone column of another name; with an unnamed one, all but the first.
    return ModelSignature(inputs=None, outputs=Schema(columns), params=ParamSchema(params))
