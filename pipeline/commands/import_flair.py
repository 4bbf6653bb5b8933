"""Runs `tars import-flair`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.commands.model_run import ModelResult, make_and_register
from pipeline.settings.training import ImportFlairSettings
from pipeline.storage.copies import local_copy
from pipeline.storage.path import StoragePath
from pipeline.tracking.training_log import TrainingLog
from tars_model.fingerprints import fingerprint_file
from tars_model.flair.conversion import catalog_files, convert
from tars_model.flair.layouts import FlairModel


@dataclass(frozen=True, kw_only=True)
class ImportResult(ModelResult):
    """The result of importing a Flair checkpoint."""

    layout: str
    # For each task, its catalog's path in the model folder, how many labels it has, and whether it is multi-label.
    tasks: dict[str, dict[str, Any]]


def run_import(settings: ImportFlairSettings) -> ImportResult:
    """Convert a Flair checkpoint into a model folder, and log it to MLflow."""
    with local_copy(settings.file) as path:
        model = FlairModel.read(path)

        def make(_: StoragePath, run: TrainingLog, scratch: Path) -> tuple[Path, dict[str, Any]]:
            run.describe_sources(model=str(settings.file))
            convert(model, scratch / "model", settings.tokenizer)
            files = catalog_files(model)
            tasks = {
                name: {"catalog": files[name], "labels": len(task.catalog), "multi_label": task.multi_label}
                for name, task in model.tasks.items()
            }
            return scratch / "model", {"layout": model.layout, "tasks": tasks}

        description = {"flair_fingerprint": fingerprint_file(path), "tokenizer": settings.tokenizer}
        made, report = make_and_register(settings, description, make)
    return ImportResult(**vars(made), **report)
