from typing import Self

from pydantic import model_validator

from pipeline.settings.base import REQUIRED, Settings, setting
from pipeline.settings.conversions import AnyPath, OptionalPath, Tables


class ReportSettings(Settings):
    folder: AnyPath = setting("DIR", default=REQUIRED, kw_only=False, is_argument=True)
    """An output of `tars score`."""
    output: OptionalPath = setting("FILE", default=None, kw_only=False)
    """The HTML page to write."""
    against: OptionalPath = setting("DIR", default=None)
    """Another output, of an earlier night or model, to show the drift since."""
    review: OptionalPath = setting("FILE", default=None)
    """A CSV file to write the most doubtful documents to, for a person to correct."""
    review_rows: int = setting("N", default=200, ge=1, le=100_000)
    """How many go into it."""
    inputs: Tables = setting("INPUT", default=[])
    """Where the corpus is, if it has moved. Repeatable. In Python, also the table that was scored."""
    overwrite: bool = False
    """Replace a review file that exists."""

    @model_validator(mode="after")
    def _has_files(self) -> Self:
        if not self.output and not self.review:
            raise ValueError("--output is missing. Give it a file such as report.html, or give --review one.")
        if self.review and (self.review == self.output or not self.review.name.lower().endswith(".csv")):
            raise ValueError(f"--review cannot be {self.review}: it must be a file of its own that ends with .csv.")
        return self
