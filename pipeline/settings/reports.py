from typing import Annotated, Self

from pydantic import Field, model_validator

from pipeline.settings.base import Folder, Settings, Shown, Texts


class ReportSettings(Settings):
    folder: Annotated[Folder, Shown("DIR", positional=True)] = Field(description="An output of `tars score`.")
    output: Annotated[Folder | None, Shown("FILE")] = Field(None, description="The HTML page to write.")
    against: Annotated[Folder | None, Shown("DIR")] = Field(
        None, description="Another output, of an earlier night or model, to show the drift since."
    )
    review: Annotated[Folder | None, Shown("FILE")] = Field(
        None, description="A CSV file to write the most doubtful documents to, for a person to correct."
    )
    review_rows: Annotated[int, Shown("N")] = Field(200, ge=1, le=100_000, description="How many go into it.")
    inputs: Annotated[Texts, Shown("INPUT")] = Field(
        [], description="Where the corpus is, if it has moved. Repeatable."
    )
    overwrite: bool = Field(False, description="Replace a review file that exists.")

    @model_validator(mode="after")
    def _has_files(self) -> Self:
        if not self.output and not self.review:
            raise ValueError("--output is missing. Give it a file such as report.html, or give --review one.")
        if self.review and (self.review == self.output or not self.review.name.lower().endswith(".csv")):
            raise ValueError(f"--review cannot be {self.review}: it must be a file of its own that ends with .csv.")
        return self
