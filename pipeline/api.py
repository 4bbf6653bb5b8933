"""Offers each `tars` command as a function, whose arguments are the command's flags.

Each imports its work when called, so that importing this module loads neither Ray nor torch.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pipeline.runners.session import ray_session
from pipeline.settings.discovery import DiscoverSettings
from pipeline.settings.evaluation import CalibrateSettings, EvaluateSettings, PromoteSettings, RollbackSettings
from pipeline.settings.reports import ExportSettings, ReportSettings
from pipeline.settings.scoring import PredictSettings, ScoreSettings, TagSettings
from pipeline.settings.signatures import takes
from pipeline.settings.training import AdaptSettings, DistillSettings, FinetuneSettings, ImportFlairSettings
from tars_model import Catalog, Classifier, InputError, Label, Scores, TarsError

if TYPE_CHECKING:
    from pipeline.commands.adapt.run import AdaptResult, DistillResult
    from pipeline.commands.calibrate import CalibrateResult
    from pipeline.commands.discover.run import DiscoverResult
    from pipeline.commands.evaluation_set import EvaluateResult
    from pipeline.commands.export import ExportResult
    from pipeline.commands.finetune import FinetuneResult
    from pipeline.commands.import_flair import ImportResult
    from pipeline.commands.predict import PredictResult
    from pipeline.commands.promote import PromoteResult, RollbackResult
    from pipeline.commands.report import ReportResult
    from pipeline.commands.score.estimate import Estimate
    from pipeline.commands.score.result import ScoreResult

__all__ = [
    "Catalog",
    "Classifier",
    "InputError",
    "Label",
    "Scores",
    "TarsError",
    "adapt",
    "calibrate",
    "discover",
    "distill",
    "evaluate",
    "export",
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


@takes(ScoreSettings)
def score(settings: ScoreSettings) -> ScoreResult | Estimate:
    """Score a corpus against a label catalog. Run it again to carry on after a stop."""
    from pipeline.commands.score.rules import with_output_rules

    settings = with_output_rules(settings)
    if settings.adapt:
        from pipeline.commands.adapt.scoring import run_adapted_scoring

        return run_adapted_scoring(settings)
    from pipeline.commands.score.run import run_scoring

    return run_scoring(settings)


@takes(DiscoverSettings)
def discover(settings: DiscoverSettings) -> DiscoverResult:
    """Sort a corpus into groups, and write them as a sheet that is itself a catalog."""
    from pipeline.commands.discover.run import run_discovery

    return run_discovery(settings)


@takes(PredictSettings)
def predict(settings: PredictSettings) -> PredictResult:
    """Score a few texts without Ray, to try label wordings."""
    from pipeline.commands.predict import run_prediction

    return run_prediction(settings)


@takes(TagSettings)
def tag(settings: TagSettings) -> Any:
    """Add the columns `label`, `score`, `labels`, `scores` and `status` to a table, or lazily to a Ray dataset."""
    from pipeline.commands.tag import run_tagging

    return run_tagging(settings)


@takes(FinetuneSettings)
def finetune(settings: FinetuneSettings) -> FinetuneResult:
    """Train a model on labelled examples. Run it again to carry on after a stop."""
    from pipeline.commands.finetune import run_finetuning

    return run_finetuning(settings)


@takes(AdaptSettings)
def adapt(settings: AdaptSettings) -> AdaptResult:
    """Learn a fast model from an unlabelled corpus, the labels' names, and any examples."""
    from pipeline.commands.adapt.run import run_adaptation

    return run_adaptation(settings)


@takes(DistillSettings)
def distill(settings: DistillSettings) -> DistillResult:
    """Teach a fast student from a teacher's scores on an unlabelled corpus."""
    from pipeline.commands.adapt.run import run_distillation

    return run_distillation(settings)


@takes(ImportFlairSettings)
def import_flair(settings: ImportFlairSettings) -> ImportResult:
    """Convert a Flair TARS checkpoint into a model folder, without Flair and without running the file."""
    from pipeline.commands.import_flair import run_import

    return run_import(settings)


@takes(EvaluateSettings)
def evaluate(settings: EvaluateSettings) -> EvaluateResult:
    """Measure a model on labelled data."""
    from pipeline.commands.evaluate import run_evaluation

    return run_evaluation(settings)


@takes(CalibrateSettings)
def calibrate(settings: CalibrateSettings) -> CalibrateResult:
    """Write a catalog with a threshold for each label, fitted to labelled rows."""
    from pipeline.commands.calibrate import run_calibration

    return run_calibration(settings)


@takes(ReportSettings)
def report(settings: ReportSettings) -> ReportResult:
    """Show an output folder as one HTML page, pick documents to review, or estimate true shares from an audit."""
    from pipeline.commands.report import run_report

    return run_report(settings)


@takes(ExportSettings)
def export(settings: ExportSettings) -> ExportResult:
    """Write an output folder as one CSV, Excel or Parquet file, with a column for each label."""
    from pipeline.commands.export import run_export

    return run_export(settings)


@takes(PromoteSettings)
def promote(settings: PromoteSettings) -> PromoteResult:
    """Move an alias to a registered version, if that is no worse than the alias's holder."""
    from pipeline.commands.promote import run_promotion

    return run_promotion(settings)


@takes(RollbackSettings)
def rollback(settings: RollbackSettings) -> RollbackResult:
    """Give an alias back to its previous holder."""
    from pipeline.commands.promote import run_rollback

    return run_rollback(settings)
