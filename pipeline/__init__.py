"""What the `tars` commands do, as functions. Keyword arguments are the commands' flags, and `config` a YAML file.

Each imports its work when called, so that importing this package loads neither Ray nor torch.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from pipeline.cluster.session import ray_session
from pipeline.results import Result, collected_warnings
from tars_model import InputError, TarsError
from tars_model.catalog import CatalogSource

if TYPE_CHECKING:
    import ray.data

    from pipeline.distillation.run import DistillResult
    from pipeline.evaluation.calibration import CalibrateResult
    from pipeline.evaluation.promotion import PromoteResult, RollbackResult
    from pipeline.evaluation.run import EvaluateResult
    from pipeline.flair_import import ImportResult
    from pipeline.reports.run import ReportResult
    from pipeline.scoring.estimate import Estimate
    from pipeline.scoring.prediction import PredictResult
    from pipeline.scoring.results import ScoreResult
    from pipeline.training.run import FinetuneResult

__all__ = [
    "InputError",
    "TarsError",
    "calibrate",
    "distill",
    "evaluate",
    "finetune",
    "import_flair",
    "predict",
    "promote",
    "ray_session",
    "report",
    "rollback",
    "score",
    "tag",
]

Location = str | os.PathLike[str]
Locations = Location | Sequence[Location]
_Settings = TypeVar("_Settings")
_Result = TypeVar("_Result", bound=Result)


def _run(command: Callable[[_Settings], _Result], settings: _Settings) -> _Result:
    from pipeline.storage.durable import explaining_store_errors

    with collected_warnings() as warnings, explaining_store_errors():
        result = command(settings)
    return replace(result, warnings=warnings)


def score(
    inputs: Locations | None = None,
    labels: CatalogSource | None = None,
    output: Location | None = None,
    **settings: Any,
) -> ScoreResult | Estimate:
    """Score a corpus against a label catalog. Run it again to carry on after a stop."""
    from pipeline.scoring.run import run_scoring
    from pipeline.settings.scoring import ScoreSettings

    return _run(run_scoring, ScoreSettings.gather(inputs=inputs, labels=labels, output=output, **settings))


def predict(
    texts: str | Sequence[str] | None = None, labels: CatalogSource | None = None, **settings: Any
) -> PredictResult:
    """Score a few texts without Ray, to try label wordings."""
    from pipeline.scoring.prediction import run_prediction
    from pipeline.settings.scoring import PredictSettings

    return _run(run_prediction, PredictSettings.gather(texts=texts, labels=labels, **settings))


def tag(dataset: ray.data.Dataset, labels: CatalogSource | None = None, **settings: Any) -> ray.data.Dataset:
    """Add the columns `label`, `score`, `labels`, `scores` and `status` to a Ray dataset, lazily."""
    from pipeline.scoring.scorer import Scorer
    from pipeline.scoring.tagging import tag_dataset
    from pipeline.settings.scoring import TagSettings

    chosen = TagSettings.gather(labels=labels, **settings)
    return tag_dataset(dataset, Scorer.resolve(chosen), chosen.text_column, chosen.workers)


def finetune(
    data: Locations | None = None, labels: CatalogSource | None = None, output: Location | None = None, **settings: Any
) -> FinetuneResult:
    """Train a model on labelled examples. Run it again to carry on after a stop."""
    from pipeline.settings.training import FinetuneSettings
    from pipeline.training.run import run_finetuning

    return _run(run_finetuning, FinetuneSettings.gather(data=data, labels=labels, output=output, **settings))


def distill(
    inputs: Locations | None = None,
    labels: CatalogSource | None = None,
    output: Location | None = None,
    **settings: Any,
) -> DistillResult:
    """Teach a fast student from a teacher's scores on an unlabelled corpus."""
    from pipeline.distillation.run import run_distillation
    from pipeline.settings.training import DistillSettings

    return _run(run_distillation, DistillSettings.gather(inputs=inputs, labels=labels, output=output, **settings))


def import_flair(file: Location | None = None, output: Location | None = None, **settings: Any) -> ImportResult:
    """Convert a Flair TARS checkpoint into a model folder, without Flair and without running the file."""
    from pipeline.flair_import import run_import
    from pipeline.settings.training import ImportFlairSettings

    return _run(run_import, ImportFlairSettings.gather(file=file, output=output, **settings))


def evaluate(data: Locations | None = None, labels: CatalogSource | None = None, **settings: Any) -> EvaluateResult:
    """Measure a model on labelled data."""
    from pipeline.evaluation.run import run_evaluation
    from pipeline.settings.evaluation import EvaluateSettings

    return _run(run_evaluation, EvaluateSettings.gather(data=data, labels=labels, **settings))


def calibrate(
    data: Locations | None = None, labels: CatalogSource | None = None, output: Location | None = None, **settings: Any
) -> CalibrateResult:
    """Write a catalog with a threshold for each label, fitted to labelled rows."""
    from pipeline.evaluation.calibration import run_calibration
    from pipeline.settings.evaluation import CalibrateSettings

    return _run(run_calibration, CalibrateSettings.gather(data=data, labels=labels, output=output, **settings))


def report(folder: Location | None = None, output: Location | None = None, **settings: Any) -> ReportResult:
    """Show an output folder as one HTML page, or export its most doubtful documents for review."""
    from pipeline.reports.run import run_report
    from pipeline.settings.reports import ReportSettings

    return _run(run_report, ReportSettings.gather(folder=folder, output=output, **settings))


def promote(name: str | None = None, version: int | str | None = None, **settings: Any) -> PromoteResult:
    """Move an alias to a registered version, if that is no worse than the alias's holder."""
    from pipeline.evaluation.promotion import run_promotion
    from pipeline.settings.evaluation import PromoteSettings

    return _run(run_promotion, PromoteSettings.gather(name=name, version=version, **settings))


def rollback(name: str | None = None, **settings: Any) -> RollbackResult:
    """Give an alias back to its previous holder."""
    from pipeline.evaluation.promotion import run_rollback
    from pipeline.settings.evaluation import RollbackSettings

    return _run(run_rollback, RollbackSettings.gather(name=name, **settings))
