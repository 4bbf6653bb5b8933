from typing import Annotated, Literal

from pydantic import Field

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
    on_change: Literal["refuse", "rescore"] = Field(
        "refuse", description="What to do when an input file, the model, the catalog or a setting has changed."
    )
    prune: bool = Field(False, description="Drop the rows of input files that are gone.")
    dry_run: bool = Field(False, description="Time a sample and estimate the run, writing nothing.")
    overwrite: bool = Field(False, description="Discard the scores that are in the output folder, and start again.")
    track: bool = Field(True, description="Log the run to MLflow.")
