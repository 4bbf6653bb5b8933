"""A training run in MLflow: its settings, curves, model and registered version."""

from __future__ import annotations

import logging
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import tars_model
from pipeline.messages import without_password
from pipeline.tracking.registry import register_run
from pipeline.tracking.store import experiment_id, mlflow_client
from tars_model import Catalog
from tars_model.checkpoints.card import CATALOG_FILE
from tars_model.checkpoints.foreign import read_json
from tars_model.errors import TarsError, first_line

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Metric

EXPERIMENT = "tars-training"
MODEL_ARTIFACT = "model"
MOST_CURVE_POINTS = 1000
SECONDS_BETWEEN_WRITES = 5
_LOGGED_TAG = "tars.model_logged"
_MODEL_REQUIREMENTS = (
    *("chardet", "filelock", "numpy", "onnx", "onnxruntime", "pandas", "platformdirs", "pyarrow", "pyyaml"),
    *("model2vec-rs", "safetensors", "scipy", "tokenizers", "torch", "transformers"),
)

log = logging.getLogger("tars")


class TrainingLog:
    """Where a training run reports. This one keeps nothing."""

    id = ""

    def check_artifact_store(self) -> None: ...

    def describe_sources(self, **names: str) -> None: ...

    def add(self, step: int, metrics: dict[str, float], steps: int = 1) -> None: ...

    def flush(self, now: bool = True) -> None: ...

    def log_pages(self, pages: Iterable[tuple[str, str]]) -> None: ...

    def log_model(self, folder: Path, files: list[str]) -> None: ...

    def register(self, name: str) -> int | None:
        return None


@contextmanager
def training_log(run_id: str | None, name: str, settings: dict[str, Any]) -> Iterator[TrainingLog]:
    with mlflow_client() as client, MlflowTrainingLog(client, run_id, name, settings) as run:
        yield run


class MlflowTrainingLog(TrainingLog):
    """Carries on the run `run_id` if this store has it, and otherwise starts one."""

    def __init__(self, client: MlflowClient, run_id: str | None, name: str, settings: dict[str, Any]) -> None:
        from mlflow.entities import Param
        from mlflow.exceptions import MlflowException

        self.client = client
        run = None
        if run_id:
            try:
                run = client.get_run(run_id)
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
        if run is None or run.info.lifecycle_stage != "active":
            run = client.create_run(experiment_id(client, EXPERIMENT), run_name=name)
        self.id = run.info.run_id
        self.has_model = _LOGGED_TAG in run.data.tags
        if not self.has_model:
            client.update_run(self.id, "RUNNING")
            client.log_batch(self.id, params=[Param(key, str(value)) for key, value in settings.items()])
        # Steps after the last checkpoint are taken twice, and must be drawn once.
        self.reached = {key: max(m.step for m in client.get_metric_history(self.id, key)) for key in run.data.metrics}
        self.waiting: list[Metric] = []
        self.next_write = 0.0
        self.has_warned = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.client.set_terminated(self.id)
        else:
            with suppress(Exception):  # the first error is the one to report
                self.client.set_terminated(self.id, "KILLED" if kind is KeyboardInterrupt else "FAILED")

    def check_artifact_store(self) -> None:
        """Before the work: it writes the smallest of the model's files, which `log_model` writes again."""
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

    def describe_sources(self, **names: str) -> None:
        """As tags, since a resumed run may find the same content under another name, and params cannot change."""
        for key, value in names.items():
            self.client.set_tag(self.id, key, without_password(value)[:5000])

    def add(self, step: int, metrics: dict[str, float], steps: int = 1) -> None:
        from mlflow.entities import Metric

        if "loss" in metrics and step % -(-steps // MOST_CURVE_POINTS):
            return
        for key, value in metrics.items():
            if step > self.reached.get(key, -1):
                self.reached[key] = step
                self.waiting.append(Metric(key, value, int(time.time() * 1000), step))

    def flush(self, now: bool = True) -> None:
        """A store that is away for a while does not stop the training; its points wait."""
        if self.waiting and (now or time.monotonic() > self.next_write):
            try:
                self.client.log_batch(self.id, self.waiting)
                self.waiting = []
            except Exception as error:
                if not self.has_warned:
                    log.warning("MLflow is not taking metrics (%s). Training goes on.", first_line(error)[:200])
                self.has_warned = True
            self.next_write = time.monotonic() + SECONDS_BETWEEN_WRITES

    def log_pages(self, pages: Iterable[tuple[str, str]]) -> None:
        for file, page in pages:
            self.client.log_text(self.id, page, file)

    def log_model(self, folder: Path, files: list[str]) -> None:
        import mlflow.pyfunc

        self.flush()
        if self.has_model:
            return
        with tempfile.TemporaryDirectory() as name:
            ours = Path(name, "tars")
            packaged = Path(name, MODEL_ARTIFACT)
            shutil.copytree(
                folder, ours, ignore=lambda at, found: set(found) - set(files) if Path(at) == folder else ()
            )
            # With its code beside it, the model can be served where this package is not installed.
            mlflow.pyfunc.save_model(
                packaged,
                loader_module="tars_model.pyfunc",
                data_path=ours,
                code_paths=[str(Path(tars_model.__file__).parent)],
                signature=_signature(is_tree=bool(Catalog.from_records(read_json(folder / CATALOG_FILE)).tree)),
                pip_requirements=_requirements(),
            )
            self.client.log_artifacts(self.id, str(packaged), MODEL_ARTIFACT)
        self.client.log_artifact(self.id, str(folder / CATALOG_FILE))
        self.client.set_tag(self.id, _LOGGED_TAG, "true")

    def register(self, name: str) -> int:
        return register_run(self.client, name, self.id, MODEL_ARTIFACT)


def _requirements() -> list[str]:
    return [f"{package}=={version(package).split('+')[0]}" for package in _MODEL_REQUIREMENTS]


def _signature(is_tree: bool) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
    from mlflow.types.schema import Array, Object, Property

    scored = Object([Property("label", DataType.string), Property("score", DataType.double)])
    return ModelSignature(
        # With a named input, MLflow would drop a lone column of another name; with an unnamed one, all but the first.
        inputs=None,
        outputs=Schema(
            [
                ColSpec(DataType.string, "label", required=False),
                ColSpec(DataType.double, "score", required=False),
                ColSpec(Array(DataType.string), "labels"),
                ColSpec(Array(scored), "scores"),
                ColSpec(DataType.string, "status"),
                *([ColSpec(Array(DataType.string), "path")] if is_tree else []),
            ]
        ),
        params=ParamSchema(
            [
                ParamSpec("labels", DataType.string, [], (-1,)),
                ParamSpec("template", DataType.string, ""),
                ParamSpec("multi_label", DataType.boolean, False),
            ]
        ),
    )
