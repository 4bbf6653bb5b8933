from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from pipeline.settings.base import Folder, Settings, Shown, Text, Texts, setting_names
from pipeline.settings.shared import (
    DATA_HELP,
    LABELS_HELP,
    MODEL_HELP,
    AttachingSettings,
    CatalogSettings,
    CorpusSettings,
    DecisionSettings,
    DocumentSettings,
    LabelledSettings,
)
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, DEFAULT_PAIR_MODEL

STATIC = "static"


class DatasetSettings(Settings):
    """One of several datasets. What it leaves out comes from the run's own settings."""

    data: Texts = Field(min_length=1)
    labels: Any = None
    validation: Texts | None = None
    text_column: Texts | None = None
    label_column: str | None = None
    none_label: Texts | None = None
    multi_label: bool | None = None
    shots: PositiveInt | None = None


class DeliverySettings(Settings):
    output: Annotated[Folder, Shown("DIR")] = Field(description="The folder for the model.")
    register_as: Annotated[str | None, Shown("NAME")] = Field(
        None, alias="register", pattern=r"^[^/:@]+$", description="Make the model a new version of this registry name."
    )
    overwrite: bool = Field(False, description="Replace the model that is in the output folder.")


class ImportFlairSettings(DeliverySettings):
    file: Annotated[Folder, Shown("FILE", positional=True)] = Field(description="What TARSClassifier.save wrote.")
    tokenizer: Annotated[Text | None, Shown("REF")] = Field(
        None, description="A folder or Hub name. By default the tokenizer that the file holds or names."
    )


class TrainingSettings(AttachingSettings, DeliverySettings, CatalogSettings, DocumentSettings):
    epochs: Annotated[PositiveInt | None, Shown("N")] = Field(None, description="By default fewer for more data.")
    batch_size: Annotated[PositiveInt | None, Shown("N")] = Field(
        None, description="Texts in a step, over all workers. By default larger for more data."
    )
    learning_rate: Annotated[float | None, Shown("R")] = Field(
        None, gt=0, description="The peak rate. By default lower for wider models."
    )
    layers: Annotated[PositiveInt | None, Shown("N")] = Field(
        None, description="Keep only the first N layers of a dual model's encoder."
    )
    seed: Annotated[int, Shown("N")] = Field(0, ge=0, lt=2**32, description="Fixes every random choice.")
    storage: Annotated[Folder | None, Shown("URI")] = Field(
        None, description="A folder or URI for checkpoints, which all nodes share. By default under TARS_HOME."
    )
    checkpoint_steps: Annotated[PositiveInt | None, Shown("N")] = Field(
        None, description="Save a checkpoint every N steps. By default as often as costs a twentieth of the time."
    )


class FinetuneSettings(TrainingSettings, LabelledSettings):
    data: Annotated[Texts, Shown("DATA", positional=True)] = Field([], description=DATA_HELP)
    labels: Annotated[Any, Shown("CATALOG")] = Field(None, description=LABELS_HELP)
    model: Annotated[Text | None, Shown("REF")] = Field(
        None, description=f"{MODEL_HELP} By default {DEFAULT_PAIR_MODEL}, or {DEFAULT_DUAL_MODEL} for a dual one."
    )
    architecture: Annotated[Literal["pair", "dual"] | None, Shown("pair|dual")] = Field(
        None, description="By default the model's own, and pair for a plain encoder."
    )
    shots: Annotated[PositiveInt | None, Shown("K")] = Field(None, description="Use K examples a label, and no others.")
    validation: Annotated[Texts, Shown("DATA")] = Field(
        [], description="Data for choosing the best checkpoint. By default some is held out, where there is enough."
    )
    negatives: Annotated[PositiveInt | Literal["all"] | None, Shown("N|all")] = Field(
        None, description="False labels for each true one (pair: 4, or 2 above 2,000 rows), or for a step (dual: 256)."
    )
    patience: Annotated[PositiveInt, Shown("N")] = Field(3, description="Stop after N validations with no gain.")
    datasets: Annotated[
        list[Annotated[DatasetSettings, BeforeValidator(lambda v: setting_names(v) if isinstance(v, dict) else v)]],
        Shown(config_only=True),
    ] = Field([])

    @field_validator("negatives", mode="before")
    @classmethod
    def _number_or_all(cls, value: Any) -> Any:
        if value != "all" and not (str(value).isdecimal() and int(value) > 0):
            raise ValueError("it should be a positive number, or all")
        return value

    @model_validator(mode="after")
    def _has_data(self) -> Self:
        if not self.data and not self.datasets:
            raise ValueError("DATA is missing. Give it, or set 'data' or 'datasets' in a --config file.")
        if any(dataset.labels is None for dataset in self.all_datasets):
            raise ValueError("--labels is missing. Give it, or set 'labels' for each dataset in a --config file.")
        return self

    @property
    def all_datasets(self) -> list[DatasetSettings]:
        """DATA on the command line replaces a config file's datasets, as any flag would."""
        inherited = {
            name: getattr(self, name) for name in ("labels", "text_column", "label_column", "none_label", "shots")
        }
        inherited["multi_label"] = self.stated_multi_label
        entries = [DatasetSettings(data=self.data)] if self.data else self.datasets
        if len(entries) == 1:
            inherited["validation"] = self.validation
        elif self.validation:
            raise ValueError(
                "--validation cannot serve several datasets. Set 'validation' for each in the config file."
            )
        return [
            entry.model_copy(update={name: value for name, value in inherited.items() if getattr(entry, name) is None})
            for entry in entries
        ]


class DistillSettings(TrainingSettings, CorpusSettings, DecisionSettings):
    teacher: Annotated[Text, Shown("REF")] = Field(DEFAULT_PAIR_MODEL, description=MODEL_HELP)
    student: Annotated[Text, Shown("REF|static")] = Field(
        DEFAULT_DUAL_MODEL, description="The encoder to train, or static for a student with no transformer."
    )
    encoder: Annotated[Text, Shown("REF")] = Field(
        DEFAULT_DUAL_MODEL, description="The dual model that a static student is made by way of."
    )
    sample: Annotated[int, Shown("N")] = Field(2000, ge=10, description="How many documents the teacher scores.")
    static_sample: Annotated[int, Shown("N")] = Field(
        50_000, ge=0, description="How many more the dual model scores for a static student."
    )
