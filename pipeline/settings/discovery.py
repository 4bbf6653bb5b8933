"""Declares the settings of `tars discover`."""

from typing import Self

from pydantic import model_validator

from pipeline.models.language_model import PREFIX
from pipeline.settings.base import REQUIRED, setting
from pipeline.settings.conversions import AnyPath, Labels, OptionalPath, OptionalText, Text
from pipeline.settings.shared import CatalogSettings, CorpusSettings
from pipeline.settings.training import NO_TEACHER
from tars_model.checkpoints.checkpoint import DEFAULT_PAIR_MODEL
from tars_model.tokens.windows import LongText

# Nobody corrects a longer sheet.
MOST_GROUPS = 500


class DiscoverSettings(CatalogSettings, CorpusSettings):
    """The settings of `discover`."""

    labels: Labels = setting("CATALOG", default=None, kw_only=False)
    """The labels that you have so far, as for score. An earlier groups sheet will do."""
    output: AnyPath = setting("FILE", default=REQUIRED, kw_only=False)
    """The groups sheet to write, as .xlsx or .csv."""
    groups: int | None = setting("N", default=None, ge=2, le=MOST_GROUPS)
    """The most groups to make. By default 40, or three for every two labels if that is more."""
    report: OptionalPath = setting("FILE", default=None)
    """An HTML page to write, with a map of the groups."""
    teacher: Text = setting("REF|openai:MODEL|none", default=DEFAULT_PAIR_MODEL)
    """The model that says where no label fits. With openai:MODEL, it also names the groups, and is sent texts."""
    teacher_sample: int | None = setting("N", default=None, ge=10)
    """The most texts that the teacher is asked to label. By default 240 to 600."""
    encoder: OptionalText = setting("REF", default=None)
    """The dual model that embeds the texts. By default an English or a multilingual one, as the corpus needs."""
    sample: int | None = setting("N", default=None, ge=10)
    """How many documents to sort. By default 100 a label, or a group if there are no labels, from 2,500 to 10,000."""
    long_text: LongText = "truncate"
    """Cut a text that is longer than the model reads, or read overlapping windows of it."""
    seed: int = setting("N", default=0, ge=0, lt=2**32)
    """Fixes every random choice."""
    storage: OptionalPath = setting("URI", default=None)
    """A folder or URI for the vectors and the teacher's answers. By default under TARS_HOME, where later runs look."""
    overwrite: bool = False
    """Replace an earlier groups sheet, with any corrections in it."""

    @model_validator(mode="after")
    def _has_files_to_write(self) -> Self:
        if not self.output.name.lower().endswith((".csv", ".xlsx")):
            raise ValueError(f"--output cannot be {self.output}: it must end with .csv or .xlsx.")
        if self.report and self.report == self.output:
            raise ValueError(f"--report cannot be {self.report}: that is the sheet. Name a file such as map.html.")
        return self

    @model_validator(mode="after")
    def _uses_its_catalog_flags(self) -> Self:
        if self.labels is None:
            for_labels = ["template", "multi_label", "tree", "label_prompt", "teacher_sample"]
            if self.teacher != NO_TEACHER and not self.teacher.startswith(PREFIX):
                for_labels.append("teacher")
            self.refuse_ignored(*for_labels, because="there is no catalog. Add --labels")
        return self
