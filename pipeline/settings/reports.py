"""Declare the settings of `tars report` and `tars export`."""

from typing import Literal, Self

from pydantic import model_validator

from pipeline.settings.base import REQUIRED, Settings, setting
from pipeline.settings.conversions import AnyPath, OptionalPath, Tables, Text
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL


class ReportSettings(Settings):
    """The settings of `tars report`."""

    folder: AnyPath = setting("DIR", default=REQUIRED, kw_only=False, is_argument=True)
    """An output of `tars score`."""
    output: OptionalPath = setting("FILE", default=None, kw_only=False)
    """The HTML page to write."""
    against: OptionalPath = setting("DIR", default=None)
    """Another output, of an earlier night or model, to show the drift since."""
    title: str | None = setting("TEXT", default=None)
    """The page's title."""
    checked: OptionalPath = setting("FILE", default=None)
    """An audit sheet that a person has filled in, to estimate the accuracy and the true shares."""
    by: str | None = setting("COLUMN", default=None)
    """A kept column to show the shares by: over time if it holds dates, and otherwise for each value."""
    review: OptionalPath = setting("FILE", default=None)
    """A CSV or Excel file to write some documents to, for a person to correct."""
    pick: Literal["doubtful", "useful", "random", "audit"] = "doubtful"
    """Which go into it: the closest calls, those that teach a model most, a fair test set, or an audit."""
    encoder: Text = setting("REF", default=DEFAULT_DUAL_MODEL)
    """The dual model that finds the corpus's clusters for --pick useful."""
    review_rows: int = setting("N", default=200, ge=1, le=100_000)
    """How many go into it."""
    inputs: Tables = setting("INPUT", default=[])
    """Where the corpus is, if it has moved. Repeatable. In Python, also the table that was scored."""
    overwrite: bool = False
    """Replace an earlier review file."""

    @model_validator(mode="after")
    def _has_files_to_write(self) -> Self:
        if not (self.output or self.review or self.checked or self.by):
            raise ValueError("--output is missing. Give it a file such as report.html, or give --review one.")
        others = (self.output, self.checked)
        if self.review and (self.review in others or not self.review.name.lower().endswith((".csv", ".xlsx"))):
            raise ValueError(
                f"--review cannot be {self.review}: it must be a file of its own that ends with .csv or .xlsx."
            )
        if not self.output:
            self.refuse_ignored("title", because="no page is written. Add --output")
        if not self.review:
            self.refuse_ignored("pick", "encoder", "review_rows", because="no review file is written. Add --review")
        if self.pick != "useful":
            self.refuse_ignored("encoder", because="only --pick useful finds clusters. Add that")
        return self


class ExportSettings(Settings):
    """The settings of `tars export`."""

    folder: AnyPath = setting("DIR", default=REQUIRED, kw_only=False, is_argument=True)
    """An output of `tars score`."""
    output: AnyPath = setting("FILE", default=REQUIRED, kw_only=False)
    """The .csv, .xlsx or .parquet file to write."""
    overwrite: bool = False
    """Replace an earlier export."""

    @model_validator(mode="after")
    def _has_known_format(self) -> Self:
        if not self.output.name.lower().endswith((".csv", ".xlsx", ".parquet")):
            raise ValueError(f"--output cannot be {self.output}: it must end with .csv, .xlsx or .parquet.")
        return self
