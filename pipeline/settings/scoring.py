from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pipeline.settings.base import Folder, Shown, Texts
from pipeline.settings.shared import CorpusSettings, DocumentSettings, ScorerSettings


class PredictSettings(ScorerSettings):
    texts: Annotated[Texts, Shown("TEXT", positional=True)] = Field(min_length=1, description="Texts to score.")


class TagSettings(DocumentSettings, ScorerSettings):
    pass


class ScoreSettings(CorpusSettings, ScorerSettings):
    output: Annotated[Folder, Shown("DIR")] = Field(description="The folder for the scores.")
    id_column: Annotated[str | None, Shown("C")] = Field(
        None, description="The column that identifies a row. By default id, or file:row where there is none."
    )
    keep: Annotated[Texts, Shown("C")] = Field([], description="A column to copy to the output. Repeatable.")
    layout: Literal["documents", "pairs"] = Field(
        "documents", description="A row per document, or a row per document and label."
    )
    limit: Annotated[int | None, Shown("N")] = Field(None, ge=0, description="Score only the first N documents.")
    reuse: Annotated[Folder | None, Shown("DIR")] = Field(
        None, description="An earlier output of the same model, whose scores are used where they still hold."
    )
    on_change: Literal["refuse", "rescore"] = Field(
        "refuse", description="What to do when the model, the catalog or a setting differs from the output's."
    )
    prune: bool = Field(False, description="Drop the rows of input files that are gone.")
    keep_missing: bool = Field(False, description="Keep the rows of input files that are gone, even beside new files.")
    skip_bad_files: bool = Field(False, description="Succeed even if some input files cannot be read.")
    max_failures: Annotated[int | None, Shown("N")] = Field(
        None, ge=0, description="Stop if the model fails on more documents. By default one in 1,000, from 10 to 1,000."
    )
    max_wait: Annotated[float, Shown("MINUTES")] = Field(
        60, gt=0, description="Give up after this long with no worker at all."
    )
    dry_run: bool = Field(False, description="Time a sample and estimate the run, writing nothing.")
    overwrite: bool = Field(False, description="Discard the scores that are in the output folder, and start again.")
    track: bool = Field(True, description="Log the run to MLflow.")

    @model_validator(mode="after")
    def _prunes_or_keeps(self) -> Self:
        if self.prune and self.keep_missing:
            raise ValueError("--prune and --keep-missing contradict each other. Give one.")
        return self
