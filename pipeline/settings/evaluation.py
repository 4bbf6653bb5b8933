from typing import Literal, Self

from pydantic import model_validator

from pipeline.settings.base import REQUIRED, Settings, setting
from pipeline.settings.conversions import AnyPath, OptionalPath, Tables
from pipeline.settings.shared import AttachingSettings, DecisionSettings, LabelledSettings, OneModelSettings


class MeasuringSettings(DecisionSettings, LabelledSettings):
    limit: int | None = setting("N", default=None, gt=0)
    """Use only the first N rows."""


class EvaluateSettings(OneModelSettings, MeasuringSettings):
    report: OptionalPath = setting("FILE", default=None)
    """An HTML page to write, with the confusion matrix and precision against coverage."""
    by: str | None = setting("COLUMN", default=None)
    """Also give the figures for each value of this column, such as the language."""


class CalibrateSettings(OneModelSettings, MeasuringSettings):
    output: AnyPath = setting("CATALOG", default=REQUIRED, kw_only=False)
    """The CSV, YAML, JSON or Parquet file to write."""
    target_precision: float | None = setting("P", default=None, gt=0, le=1)
    """The share of chosen labels that must be right. By default aims for the best F1."""
    require_target: bool = False
    """If the target is missed, write nothing and exit with 3."""
    overwrite: bool = False
    """Replace a file that is neither --labels nor a calibrated catalog."""
    threshold: float | None = setting(default=None, config_only=True)
    """Calibration sets every threshold. This is for a config file that other commands share."""

    @model_validator(mode="after")
    def _has_target(self) -> Self:
        if self.require_target and self.target_precision is None:
            raise ValueError("--require-target needs a target. Give --target-precision too.")
        return self


class RollbackSettings(Settings):
    name: str = setting("NAME", default=REQUIRED, kw_only=False, is_argument=True)
    """A registered model."""
    alias: str = setting("ALIAS", default="champion", pattern=r"^[\w-]+$")
    """The alias to move."""


class _VersionSecond(RollbackSettings):
    version: int = setting("VERSION", default=REQUIRED, kw_only=False, is_argument=True, gt=0)
    """The candidate."""


class PromoteSettings(AttachingSettings, MeasuringSettings, _VersionSecond):
    data: Tables = setting("DATA", default=REQUIRED, min_length=1)
    """Labelled rows, as for evaluate."""
    metric: Literal["accuracy", "macro_f1", "micro_f1"] | None = setting("accuracy|macro_f1|micro_f1", default=None)
    """By default accuracy, or micro_f1 for multi-label data."""
    margin: float = setting("M", default=0.0, ge=-1, le=1)
    """How far the candidate must be above the holder; negative allows a drop."""
    compare_origin: bool = True
    """With no holder, also measure the model that it started from."""
    floor: float = setting("F", default=0.0, ge=0, le=1)
    """The least that the candidate must reach."""
