from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from pipeline.settings.base import Folder, Settings, Shown, Text, Texts
from pipeline.settings.shared import DATA_HELP, MODEL_HELP, AttachingSettings, DecisionSettings, LabelledSettings
from tars_model.checkpoints.checkpoint import DEFAULT_PAIR_MODEL


class MeasuringSettings(DecisionSettings, LabelledSettings):
    data: Annotated[Texts, Shown("DATA")] = Field(min_length=1, description=DATA_HELP)
    limit: Annotated[PositiveInt | None, Shown("N")] = Field(None, description="Use only the first N rows.")


class OneModelSettings(MeasuringSettings):
    data: Annotated[Texts, Shown("DATA", positional=True)] = Field(min_length=1, description=DATA_HELP)
    model: Annotated[Text, Shown("REF")] = Field(DEFAULT_PAIR_MODEL, description=MODEL_HELP)


class EvaluateSettings(OneModelSettings):
    report: Annotated[Folder | None, Shown("FILE")] = Field(
        None, description="An HTML page to write, with the confusion matrix and precision against coverage."
    )


class CalibrateSettings(OneModelSettings):
    output: Annotated[Folder, Shown("CATALOG")] = Field(description="The CSV, YAML, JSON or Parquet file to write.")
    target_precision: Annotated[float | None, Shown("P")] = Field(
        None, gt=0, le=1, description="The share of chosen labels that must be right. By default aims for the best F1."
    )
    require_target: bool = Field(False, description="If the target is missed, write nothing and exit with 3.")
    overwrite: bool = Field(False, description="Replace a file that is neither --labels nor a calibrated catalog.")
    # Calibration sets every threshold, so there is no flag. A config file that other commands share may have one.
    threshold: Annotated[float | None, Shown(config_only=True)] = None

    @model_validator(mode="after")
    def _has_target(self) -> Self:
        if self.require_target and self.target_precision is None:
            raise ValueError("--require-target needs a target. Give --target-precision too.")
        return self


class RollbackSettings(Settings):
    name: Annotated[str, Shown("NAME", positional=True)] = Field(description="A registered model.")
    alias: Annotated[str, Shown("ALIAS")] = Field("champion", pattern=r"^[\w-]+$", description="The alias to move.")


class PromoteSettings(AttachingSettings, MeasuringSettings, RollbackSettings):
    version: Annotated[PositiveInt, Shown("VERSION", positional=True)] = Field(description="The candidate.")
    metric: Annotated[Literal["accuracy", "macro_f1", "micro_f1"] | None, Shown("accuracy|macro_f1|micro_f1")] = Field(
        None, description="By default accuracy, or micro_f1 for multi-label data."
    )
    margin: Annotated[float, Shown("M")] = Field(
        0.0, ge=-1, le=1, description="How far the candidate must be above the holder; negative allows a drop."
    )
    compare_origin: bool = Field(True, description="With no holder, also measure the model that it started from.")
    floor: Annotated[float, Shown("F")] = Field(0.0, ge=0, le=1, description="The least that the candidate must reach.")
