"""Settings that mean the same on every command that has them."""

from typing import Annotated, Any, Literal

from pydantic import Field

from pipeline.settings.base import Settings, Shown, Text, Texts
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, DEFAULT_PAIR_MODEL
from tars_model.reading import SHORTEST_MAX_LENGTH, Reading
from tars_model.tokens.windows import LongText

MODEL_HELP = "A Hub name, a folder or its URI, models:/NAME@ALIAS or models:/NAME/VERSION."
DATA_HELP = "Parquet, CSV or JSON Lines files, or a Hub dataset as NAME[:CONFIG][:SPLIT]."
LABELS_HELP = "A comma-separated list, or a CSV, YAML, JSON, text or Parquet file."


class CatalogSettings(Settings):
    labels: Annotated[Any, Shown("CATALOG")] = Field(description=LABELS_HELP)
    template: Annotated[str | None, Shown("T")] = Field(
        None, description="Wraps each label's name, which takes the place of {}. By default the model's own."
    )
    multi_label: bool = Field(False, description="Choose every label that reaches its threshold, not only the best.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="auto uses GPUs where there are any.")
    dtype: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="auto is half precision on GPUs, float32 on CPUs. bfloat16 cannot overflow, but is coarser."
    )
    max_length: Annotated[int | None, Shown("N")] = Field(
        None, ge=SHORTEST_MAX_LENGTH, description="Read at most N tokens at a time. By default the model's own limit."
    )
    text_prompt: Annotated[str | None, Shown("P")] = Field(
        None,
        description="Goes before each text that a dual model reads, as in 'passage: '. By default the model's own.",
    )
    label_prompt: Annotated[str | None, Shown("P")] = Field(
        None, description="Goes before each label that a dual model reads, as in 'query: '. By default the model's own."
    )

    @property
    def reading(self) -> Reading:
        return Reading(max_length=self.max_length, text_prompt=self.text_prompt, label_prompt=self.label_prompt)


class DecisionSettings(CatalogSettings):
    threshold: Annotated[float | None, Shown("P")] = Field(
        None, ge=0, le=1, description="For labels without their own. By default none, or 0.5 with --multi-label."
    )
    shortlist: Annotated[int | None, Shown("K")] = Field(
        None, ge=1, description="Have a pair model score only the K labels that a dual model picks for each text."
    )
    shortlist_model: Annotated[Text, Shown("REF")] = Field(DEFAULT_DUAL_MODEL, description="The model that picks.")
    long_text: LongText = Field(
        "truncate", description="Cut a text that is longer than the model reads, or score overlapping windows of it."
    )


class ScorerSettings(DecisionSettings):
    model: Annotated[Text, Shown("REF")] = Field(DEFAULT_PAIR_MODEL, description=MODEL_HELP)
    top_k: Annotated[int | None, Shown("N")] = Field(
        None,
        ge=1,
        description="Keep the N best scores, and those of chosen labels. By default all, or 20 above 200 labels.",
    )


class DocumentSettings(Settings):
    text_column: Annotated[Texts, Shown("C")] = Field(
        ["text"], min_length=1, description="The column with the text. Repeat it to join several."
    )
    workers: Annotated[int | None, Shown("N")] = Field(
        None, ge=1, description="How many Ray workers to use. By default sized from the cluster."
    )


class LabelledSettings(CatalogSettings, DocumentSettings):
    label_column: Annotated[str | None, Shown("C")] = Field(
        None, description="The column with the true labels. By default label, or labels."
    )
    none_label: Annotated[Texts, Shown("L")] = Field(
        [], description="A label in the data which means that no other holds. It is never scored. Repeatable."
    )

    @property
    def stated_multi_label(self) -> bool | None:
        """None leaves it to the data."""
        return self.multi_label if "multi_label" in self.model_fields_set else None


class AttachingSettings(Settings):
    attach_report: bool = Field(True, description="Give the MLflow run an evaluation page, which quotes some texts.")


class CorpusSettings(DocumentSettings):
    inputs: Annotated[Texts, Shown("INPUT", positional=True)] = Field(
        min_length=1, description="Parquet, JSON Lines or CSV files, folders or globs; local, s3:// or gs://."
    )
