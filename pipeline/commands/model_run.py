"""Run the steps that all commands which make a model share: lock the output, resume, save, log and register."""

import logging
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pipeline.environment import tars_home
from pipeline.models.folder import ModelFolder
from pipeline.models.model import Model
from pipeline.results import Result
from pipeline.runners.session import warn_if_temporary
from pipeline.settings.training import ModelOutputSettings, TrainingSettings
from pipeline.storage.errors import cleaning_up, reading_from, writing_to
from pipeline.storage.path import StoragePath
from pipeline.tracking.store import how_to_open
from pipeline.tracking.training_log import Tracking, TrainingLog, training_log
from tars_model.fingerprints import fingerprint_json

RUN_FILE = "run.json"
log = logging.getLogger("tars")

# A function that takes a place in storage, the MLflow run and a scratch folder, and returns a model and a report.
Make = Callable[[StoragePath, TrainingLog, Path], tuple[Path, dict[str, Any]]]
Training = TypeVar("Training", bound=TrainingSettings)


@dataclass(frozen=True, kw_only=True)
class ModelResult(Result):
    """A result that says where a model is: in which folder, MLflow run and registry entry."""

    output: str
    # False when the output already held the model.
    trained: bool
    seconds: float
    run_id: str
    mlflow_ui: str
    registered_name: str | None
    version: int | None


def default_storage() -> StoragePath:
    """Return the folder for checkpoints and caches where --storage names none."""
    return StoragePath.of(tars_home() / "checkpoints")


def open_storage(given: StoragePath | None) -> StoragePath:
    """Return the folder for checkpoints and caches, after checking that it can be reached."""
    storage = given or default_storage()
    with reading_from(storage):
        storage.make()
        storage.entry()
    return storage


def with_model_rules(settings: Training) -> Training:
    """Return the settings with `--raw-text` if the output holds a model that read its texts as they are stored.

    The command that made the model then finds its work done. An older record has no such key, and means raw texts.
    """
    if settings.overwrite or "raw_text" in settings.model_fields_set:
        return settings
    record = ModelFolder(settings.output).record()
    if record and record.get("raw_text", True):
        return settings.model_copy(update={"raw_text": True})
    return settings


def make_and_register(
    settings: ModelOutputSettings,
    description: dict[str, Any],
    make: Make,
    origin: Model | None = None,
    storage: StoragePath | None = None,
    tracking: Tracking = "required",
) -> tuple[ModelResult, dict[str, Any]]:
    """Make the model unless the output holds it, then log and register it. Return the result and `make`'s report.

    `description` has everything that decides the model, as flat JSON values. `origin` is what it starts from.
    """
    began = time.monotonic()
    folder = ModelFolder(settings.output)
    fingerprint = fingerprint_json(description)
    output = settings.output.real
    with folder.exclusive():
        attempts = open_storage(storage) / f"{output.name}-{fingerprint_json(str(output))[:8]}"
        location = attempts / fingerprint[:16]
        record = folder.record()
        with reading_from(location):
            started = (location / RUN_FILE).read_json() or {}
        # With --overwrite, the model here counts only if this very run was stopped after saving it.
        is_made = record.get("fingerprint") == fingerprint and (
            not settings.overwrite or started.get("run_id") == record["run_id"]
        )
        if not is_made:
            folder.check_writable(settings.overwrite)
            warn_if_temporary(output)
            if not started:
                with reading_from(attempts):
                    _mention_other_attempts(attempts, description)

        run_id = (record if is_made else started).get("run_id")
        with training_log(run_id, output.name, description, tracking) as run:
            run.check_artifact_store()
            if not is_made:
                with writing_to(location):
                    location.make()
                    (location / RUN_FILE).write_json({"run_id": run.id, "settings": description})
                with tempfile.TemporaryDirectory() as scratch:
                    model, report = make(location, run, Path(scratch))
                    record = {"fingerprint": fingerprint, "run_id": run.id, "settings": description, "report": report}
                    record |= {"origin": origin and origin.pinned, "raw_text": getattr(settings, "raw_text", False)}
                    folder.install(model, record)
            run.log_model(folder.local_copy(), folder.record()["files"])
            folder.check_lock()
            version = run.register(settings.register_as) if settings.register_as else None
        with cleaning_up(attempts):
            attempts.delete_folder()
    made = ModelResult(
        output=str(settings.output),
        trained=not is_made,
        seconds=round(time.monotonic() - began, 3),
        run_id=run.id,
        mlflow_ui=how_to_open() if run.id else "",
        registered_name=settings.register_as,
        version=version,
    )
    return made, record["report"]


def _mention_other_attempts(attempts: StoragePath, description: dict[str, Any]) -> None:
    for attempt in attempts.entries():
        if before := (attempt.location / RUN_FILE).read_json():
            changed = [key for key, value in description.items() if before["settings"].get(key) != value]
            log.warning(
                "An unfinished run for this output is not resumed, because these changed: %s. Starting a new run.",
                ", ".join(changed),
            )
