"""`tars import-flair`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.settings.training import ImportFlairSettings
from pipeline.storage.copies import local_copy
from pipeline.storage.place import Place
from pipeline.tracking.training_log import TrainingLog
from pipeline.training.delivery import Delivered, deliver
from tars_model.fingerprints import fingerprint_file
from tars_model.flair.conversion import catalog_files, convert
from tars_model.flair.layouts import FlairModel


@dataclass(frozen=True, kw_only=True)
class ImportResult(Delivered):
    layout: str
    # For each, its catalog's path in the model folder, how many labels it has, and whether it is multi-label.
    tasks: dict[str, dict[str, Any]]


def run_import(settings: ImportFlairSettings) -> ImportResult:
    with local_copy(settings.file) as path:
        model = FlairModel.read(path)

        def make(_: Place, run: TrainingLog, scratch: Path) -> tuple[Path, dict[str, Any]]:
            run.describe_sources(model=str(settings.file))
            convert(model, scratch / "model", settings.tokenizer)
            files = catalog_files(model)
            tasks = {
                name: {"catalog": files[name], "labels": len(task.catalog), "multi_label": task.multi_label}
                for name, task in model.tasks.items()
            }
            return scratch / "model", {"layout": model.layout, "tasks": tasks}

        description = {"flair_fingerprint": fingerprint_file(path), "tokenizer": settings.tokenizer}
        delivered, report = deliver(settings, description, make)
    return ImportResult(**vars(delivered), **report)
