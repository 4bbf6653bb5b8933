"""Declare the settings of `evaluate`, `calibrate`, `promote` and `rollback`."""

from typing import Literal

from pipeline.settings.base import REQUIRED, Settings, setting
from pipeline.settings.conversions import AnyPath, OptionalPath, Tables
from pipeline.settings.shared import AttachingSettings, DecisionSettings, LabelledSettings, OneModelSettings


class MeasuringSettings(DecisionSettings, LabelledSettings):
    """The settings of every command that measures a model on labelled rows."""

    limit: int | None = setting("N", default=None, gt=0)
    """Use only the first N rows."""


class EvaluateSettings(OneModelSettings, MeasuringSettings):
    """The settings of `tars evaluate`."""

    report: OptionalPath = setting("FILE", default=None)
    """An HTML page to write, with the confusion matrix and precision against coverage."""
    by: str | None = setting("COLUMN", default=None)
    """Also give the figures for each value of this column, such as the language."""


class CalibrateSettings(OneModelSettings, MeasuringSettings):
    """The settings of `tars calibrate`."""

    output: AnyPath = setting("CATALOG", default=REQUIRED, kw_only=False)
    """The CSV, YAML, JSON or Parquet file to write."""
    target_precision: float | None = setting("P", default=None, gt=0, le=1)
    """The share of chosen labels that must be right. By default aims for the best F1."""
    require_target: bool = True
    """If the target is missed, write nothing and exit with 3. On by default."""
    overwrite: bool = False
    """Changes nothing: --labels or a calibrated catalog is always replaced, and any other file never."""
    threshold: float | None = setting(default=None, config_only=True)
    """Calibration sets every threshold. This is for a config file that other commands share."""
    force_label: bool = setting(default=False, config_only=True)
    """The thresholds replace every other rule. This too is for a shared config file."""


class RollbackSettings(Settings):
    """The settings of `tars rollback`."""

    name: str = setting("NAME", default=REQUIRED, kw_only=False, is_argument=True)
    """A registered model."""
    alias: str = setting("ALIAS", default="champion", pattern=r"^[\w-]+$")
    """The alias to move."""


class _VersionSecond(RollbackSettings):
    version: int = setting("VERSION", default=REQUIRED, kw_only=False, is_argument=True, gt=0)
    """The candidate."""


class PromoteSettings(AttachingSettings, MeasuringSettings, _VersionSecond):
    """The settings of `tars promote`."""

    data: Tables = setting("DATA", default=REQUIRED, min_length=1)
    """Labelled rows, as for evaluate."""
    metric: Literal["accuracy", "macro_f1", "micro_f1", "mean_absolute_error", "mean_task_score"] | None = setting(
        "NAME", default=None
    )
    """accuracy, macro_f1, micro_f1, mean_absolute_error or mean_task_score. By default it suits the tasks' types."""
    margin: float = setting("M", default=0.0, ge=-1, le=1)
    """How far the candidate must beat the holder, or with none its origin; negative allows a drop."""
    compare_origin: bool = True
    """With no holder, it must be no worse than the model that it came from. On by default."""
    floor: float = setting("F", default=0.0, ge=0)
    """The worst figure that the candidate may have: the lowest score, or the highest error. 0 is no limit."""
