"""The settings of `score`, `predict` and `tag`."""

from typing import Any, Literal, Self

from pydantic import model_validator

from pipeline.models.scorer import RowOptions
from pipeline.planning.matching import PlanSettings
from pipeline.settings.base import REQUIRED, Settings, setting
from pipeline.settings.conversions import AnyPath, Documents, Names, OptionalPath, OptionalText
from pipeline.settings.shared import CorpusSettings, ExampleSettings, RunnerSettings, ScorerSettings, VectorSettings
from tars_model.decisions.layouts import MOST_WIDE_LABELS, Layout


class _TextsFirst(Settings):
    texts: Documents = setting("TEXT", default=REQUIRED, kw_only=False, is_argument=True, min_length=1)
    """Texts to score. In Python, also a table with the column text."""


class PredictSettings(ScorerSettings, _TextsFirst):
    """The settings of `predict`."""


class _DatasetFirst(RunnerSettings):
    dataset: Any = setting(default=REQUIRED, kw_only=False, config_only=True)
    """A Ray dataset; a pandas, Polars, Arrow or `datasets` table; or a list or Series of texts."""


class _RowLabelSettings(ScorerSettings):
    candidates_column: str | None = setting("C", default=None)
    """A column with a list of label ids for each row. Only those are scored."""
    layout: Layout = "documents"
    """A row per document, a row per document and label, or a row per document with a column per label."""

    @property
    def scores_kept(self) -> int | None:
        """Return how many scores to keep for each document, or None for the usual number."""
        return self.top_k or (MOST_WIDE_LABELS if self.layout == "wide" else None)

    @model_validator(mode="after")
    def _has_one_way_to_choose_labels(self) -> Self:
        if self.candidates_column and (self.tree or self.shortlist):
            other = "--tree" if self.tree else "--shortlist"
            raise ValueError(f"--candidates-column and {other} both choose the labels to score. Give one.")
        return self


class _AdaptingSettings(ExampleSettings):
    adapt: bool = False
    """First learn a faster model from these documents, with --model as its teacher. Later runs keep using it."""
    encoder: OptionalText = setting("REF", default=None)
    """The dual model that --adapt starts from. By default an English or a multilingual one, as the corpus needs."""

    @model_validator(mode="after")
    def _uses_its_adapting_flags(self) -> Self:
        if not self.adapt:
            for_adapting = ("encoder", "examples", "label_column", "none_label")
            self.refuse_ignored(*for_adapting, because="the run does not adapt. Add --adapt")
        return self


class TagSettings(_AdaptingSettings, _RowLabelSettings, _DatasetFirst):
    """The settings of `tag`."""

    layout: Literal["documents", "wide"] = "documents"
    """wide gives a column of scores for each label, in place of the list."""
    progress: bool = True
    """Show a progress bar in a notebook or a terminal."""


class ScoreSettings(_AdaptingSettings, _RowLabelSettings, VectorSettings, CorpusSettings):
    """The settings of `score`."""

    output: AnyPath = setting("DIR", default=REQUIRED, kw_only=False)
    """The folder for the scores."""
    id_column: str | None = setting("C", default=None)
    """The column that identifies a row. By default id, or file:row where there is none."""
    keep: Names = setting("C", default=[])
    """A column to copy to the output, or several as a,b. Repeatable."""
    keep_all: bool = False
    """Copy every column to the output."""
    limit: int | None = setting("N", default=None, ge=0)
    """Score only the first N documents."""
    reuse: OptionalPath = setting("DIR", default=None)
    """An earlier output of the same model, whose scores are used where they still hold."""
    on_change: Literal["refuse", "rescore"] = "refuse"
    """What to do when the model, the catalog or a setting differs from the output's."""
    prune: bool = False
    """Drop the rows of input files that are gone."""
    keep_missing: bool = False
    """Keep the rows of input files that are gone, even beside new files."""
    skip_bad_files: bool = False
    """Succeed even if some input files cannot be read."""
    max_failures: int | None = setting("N", default=None, ge=0)
    """Stop if the model fails on more documents. By default one in 1,000, from 10 to 1,000."""
    max_wait: float = setting("MINUTES", default=60, gt=0)
    """Give up after this long with no worker at all."""
    dry_run: bool = False
    """Time a sample and estimate the run, writing nothing."""
    overwrite: bool = False
    """Discard the scores that are in the output folder, and start again."""
    relearn: bool = False
    """With --adapt, learn a new model now, and score every document again."""
    track: bool = True
    """Log the run to MLflow."""

    @model_validator(mode="after")
    def _has_flags_that_go_together(self) -> Self:
        if self.prune and self.keep_missing:
            raise ValueError("--prune and --keep-missing contradict each other. Give one.")
        if not self.adapt:
            self.refuse_ignored("relearn", because="the run does not adapt. Add --adapt")
        if self.runner == "local":
            self.refuse_ignored("max_wait", because="a local run waits for no worker. Choose another --runner")
        if self.vectors and self.output.holds(self.vectors):
            raise ValueError("--vectors is inside --output, where readers would take it for scores. Put it beside it.")
        return self

    def row_options(self, id_column: str | None) -> RowOptions:
        """Return the settings that decide an output's rows, beside the scorer."""
        keep = list(dict.fromkeys(self.keep))
        return RowOptions(
            layout=self.layout,
            text_column=self.text_column,
            id_column=id_column,
            keep=keep,
            keep_all=self.keep_all,
            encoding=self.encoding,
            candidates_column=self.candidates_column,
        )

    @property
    def for_planning(self) -> PlanSettings:
        """Return the settings that the planner reads."""
        return PlanSettings(
            limit=self.limit,
            rescore=self.on_change == "rescore",
            prune=self.prune,
            keep_missing=self.keep_missing,
            skip_bad_files=self.skip_bad_files,
        )
