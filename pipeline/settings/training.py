"""The settings of the commands that make a model."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import PlainValidator, TypeAdapter, field_validator, model_validator

from pipeline.runners.training.spec import WorkerOptions
from pipeline.settings.base import REQUIRED, BaseSettings, Settings, setting, setting_names
from pipeline.settings.conversions import AnyPath, Converted, Labels, Names, OptionalPath, OptionalText, Tables, Text
from pipeline.settings.shared import (
    AttachingSettings,
    CatalogSettings,
    CorpusSettings,
    DecisionSettings,
    ExampleSettings,
    LabelledSettings,
    RunnerSettings,
    VectorSettings,
)
from tars_model.adapt.recipe import Recipe
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, DEFAULT_PAIR_MODEL

NO_TEACHER = "none"
AUTO_STUDENT = "auto"
STATIC_STUDENT = "static"


class DatasetSettings(BaseSettings):
    """The settings of one of several datasets. What it leaves out comes from the run's own settings."""

    data: Tables = setting(default=REQUIRED, min_length=1)
    labels: Labels = setting(default=None)
    validation: Tables = setting(default=None)
    text_column: Names = setting(default=None)
    label_column: str | None = None
    none_label: Names = setting(default=None)
    multi_label: bool | None = None
    shots: int | None = setting(default=None, gt=0)


def _datasets(entries: Any) -> list[DatasetSettings]:
    if isinstance(entries, list | tuple):
        entries = [setting_names(entry) if isinstance(entry, dict) else entry for entry in entries]
    return TypeAdapter(list[DatasetSettings]).validate_python(entries)


Datasets = Annotated[Converted[Sequence[Mapping[str, Any]], list[DatasetSettings]], PlainValidator(_datasets)]


class ModelOutputSettings(Settings):
    """The settings that say where a new model goes."""

    output: AnyPath = setting("DIR", default=REQUIRED, kw_only=False)
    """The folder for the model."""
    register_as: str | None = setting("NAME", default=None, alias="register", pattern=r"^[^/:@]+$")
    """Make the model a new version of this registry name."""
    overwrite: bool = False
    """Replace the model that is in the output folder."""


class _FileFirst(Settings):
    file: AnyPath = setting("FILE", default=REQUIRED, kw_only=False, is_argument=True)
    """What TARSClassifier.save wrote."""


class ImportFlairSettings(ModelOutputSettings, _FileFirst):
    """The settings of `import-flair`."""

    tokenizer: OptionalText = setting("REF", default=None)
    """A folder or Hub name. By default the tokenizer that the file holds or names."""


class TrainingSettings(AttachingSettings, ModelOutputSettings, CatalogSettings, RunnerSettings):
    """The settings that all commands which train share."""

    epochs: int | None = setting("N", default=None, gt=0)
    """By default fewer for more data."""
    batch_size: int | None = setting("N", default=None, gt=0)
    """Texts in a step, over all workers. By default larger for more data."""
    learning_rate: float | None = setting("R", default=None, gt=0)
    """The peak rate. By default lower for wider models."""
    layers: int | None = setting("N", default=None, gt=0)
    """Keep only the first N layers of a dual model's encoder."""
    seed: int = setting("N", default=0, ge=0, lt=2**32)
    """Fixes every random choice."""
    storage: OptionalPath = setting("URI", default=None)
    """A folder or URI for checkpoints, which all nodes share. By default under TARS_HOME."""
    checkpoint_steps: int | None = setting("N", default=None, gt=0)
    """Save a checkpoint every N steps. By default as often as costs a twentieth of the time."""

    @property
    def worker_options(self) -> WorkerOptions:
        """Return where and how the training's workers run."""
        return WorkerOptions(
            placement=self.placement, device=self.device, dtype=self.dtype, checkpoint_steps=self.checkpoint_steps
        )


class FinetuneSettings(TrainingSettings, LabelledSettings):
    """The settings of `finetune`."""

    data: Tables = setting("DATA", default=[], kw_only=False, is_argument=True)
    """Labelled rows, as for evaluate."""
    labels: Labels = setting("CATALOG", default=None, kw_only=False)
    """The catalog, as for score."""
    model: OptionalText = setting("REF", default=None)
    """The model to start from, named as for score. By default the default pair model, or dual one."""
    architecture: Literal["pair", "dual", "split"] | None = setting("pair|dual|split", default=None)
    """By default the model's own, and pair for a plain encoder."""
    shots: int | None = setting("K", default=None, gt=0)
    """Use K examples a label, and no others."""
    validation: Tables = setting("DATA", default=[])
    """Data for choosing the best checkpoint. By default some is held out, where there is enough."""
    negatives: int | Literal["all"] | None = setting("N|all", default=None)
    """False labels for each true one (pair: 4, or 2 above 2,000 rows), or for a step (dual: 256)."""
    patience: int = setting("N", default=3, gt=0)
    """Stop after N validations with no gain."""
    datasets: Datasets = setting(default=[], config_only=True)
    """Several datasets to mix, each with its own data, labels and columns."""

    @field_validator("negatives", mode="before")
    @classmethod
    def _number_or_all(cls, value: Any) -> Any:
        if value != "all" and not (str(value).isdecimal() and int(value) > 0):
            raise ValueError("it should be a positive number, or all")
        return value

    @model_validator(mode="after")
    def _can_train(self) -> Self:
        if self.dtype == "int8":
            raise ValueError("--dtype int8 is for scoring. Train without it, and give it to `tars score`.")
        if not self.data and not self.datasets:
            raise ValueError("DATA is missing. Give it, or set 'data' or 'datasets' in a --config file.")
        if any(dataset.labels is None for dataset in self.all_datasets):
            raise ValueError("--labels is missing. Give it, or set 'labels' for each dataset in a --config file.")
        if all(dataset.shots and not dataset.validation for dataset in self.all_datasets):
            self.refuse_ignored("patience", because="--shots holds no rows out. Add --validation")
        return self

    @property
    def all_datasets(self) -> list[DatasetSettings]:
        """Return the datasets to train on. DATA replaces a config file's datasets, as any flag would."""
        inherited = {
            name: getattr(self, name) for name in ("labels", "text_column", "label_column", "none_label", "shots")
        }
        inherited["multi_label"] = self.stated_multi_label
        entries = [DatasetSettings.model_construct(data=self.data)] if self.data else self.datasets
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


class _StudentSettings(TrainingSettings, DecisionSettings, CorpusSettings):
    teacher: Text = setting("REF|openai:MODEL", default=DEFAULT_PAIR_MODEL)
    """The model that teaches, named as for score. With openai:MODEL, texts are sent to OPENAI_BASE_URL."""
    student: Text = setting(default=AUTO_STUDENT)

    @property
    def names_encoder_as_student(self) -> bool:
        """Return whether `--student` is the encoder to start from, and not a kind of student."""
        return self.student not in (AUTO_STUDENT, STATIC_STUDENT)

    @model_validator(mode="after")
    def _uses_its_student_flags(self) -> Self:
        if self.names_encoder_as_student:
            because = "--student names the encoder of a dual student. Give --student static"
            self.refuse_ignored("encoder", "static_sample", because=because)
        self.refuse_ignored("force_label", because="it decides how a model scores. Give it to `tars score`")
        if self.teacher.startswith("openai:"):
            self.refuse_ignored("template", because="a language model reads the labels as they are. Change --teacher")
        return self


class DistillSettings(_StudentSettings):
    """The settings of `distill`."""

    student: Text = setting("REF|static", default=DEFAULT_DUAL_MODEL)
    """The encoder to train, or static for a student with no transformer."""
    encoder: Text = setting("REF", default=DEFAULT_DUAL_MODEL)
    """The dual model to start from, for a static student."""
    sample: int = setting("N", default=Recipe.questions_to_distil, ge=10)
    """How many documents the teacher scores."""
    static_sample: int = setting("N", default=50_000, ge=0)
    """How many more the dual model scores for a static student."""


class AdaptSettings(ExampleSettings, _StudentSettings, VectorSettings):
    """The settings of `adapt`."""

    teacher: Text = setting("REF|openai:MODEL|none", default=DEFAULT_PAIR_MODEL)
    """The model that checks the corpus, named as for score. With openai:MODEL, texts are sent to OPENAI_BASE_URL."""
    student: Text = setting("REF|static|auto", default=AUTO_STUDENT)
    """The dual model to start from; static for no transformer; auto for a cascade on a large corpus."""
    encoder: OptionalText = setting("REF", default=None)
    """The dual model to start from, where --student names none. By default English or multilingual, as needed."""
    sample: int | None = setting("N", default=None, ge=10)
    """How many documents to learn from. By default 100 a label, from 2,500 to 10,000."""
    teacher_sample: int | None = setting("N", default=None, ge=10)
    """The most texts that the teacher is asked about. By default 240 to 600, or 2,000 with --rely-on teacher."""
    static_sample: int = setting("N", default=10_000, ge=0)
    """How many more documents the word models learn from."""
    rely_on: Literal["auto", "corpus", "teacher"] = "auto"
    """auto takes the corpus where it agrees with the teacher's confident answers, and otherwise the teacher."""

    @model_validator(mode="after")
    def _has_something_to_rely_on(self) -> Self:
        if self.teacher == NO_TEACHER and self.rely_on == "teacher":
            raise ValueError("--rely-on teacher and --teacher none contradict each other. Give one.")
        if self.teacher == NO_TEACHER:
            for_teacher = ("teacher_sample", "template", "shortlist", "shortlist_model")
            self.refuse_ignored(*for_teacher, because="there is no teacher. Name one")
        if not self.examples:
            self.refuse_ignored("label_column", because="there are no labelled rows. Add --examples")
        return self

    @classmethod
    def sharing(cls, other: Settings, **own: Any) -> Self:
        """Return these settings with those that another command was given too, and with its `own`."""
        shared = {}
        for name, field in cls.model_fields.items():
            # A student always learns where no label fits. Forcing one is a matter for scoring.
            if name in other.model_fields_set and name not in ("config", "force_label"):
                value = getattr(other, name)
                # A list of one table would be read as a list of rows.
                is_one_table = name in ("inputs", "examples") and len(value) == 1
                shared[field.alias or name] = value[0] if is_one_table else value
        return cls.gather(**shared | own)
