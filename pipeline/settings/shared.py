"""Settings that mean the same on every command that has them."""

import logging
import os
from collections.abc import Iterable
from typing import Literal, Self

from pydantic import model_validator

from pipeline.inputs.catalogs import load_catalog
from pipeline.models.scorer import Scorer, ScorerOptions
from pipeline.runners.placement import Placement, RunnerName
from pipeline.settings.base import REQUIRED, Settings, setting
from pipeline.settings.conversions import EncodingName, Labels, Names, OptionalPath, Tables, Text
from tars_model import Catalog, DecisionRule
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, DEFAULT_PAIR_MODEL
from tars_model.classifiers.overrides import SHORTEST_MAX_LENGTH, ModelOverrides
from tars_model.engines.runtime import Device
from tars_model.tokens.windows import LongText

log = logging.getLogger("tars")


class CatalogSettings(Settings):
    labels: Labels = setting("CATALOG", default=REQUIRED, kw_only=False)
    """A comma-separated list, or a table of labels in any format that an input may have."""
    encoding: EncodingName = setting("E", default=None)
    """The encoding of text files that are not UTF-8, such as cp1251. By default it is detected."""
    template: str | None = setting("T", default=None)
    """Wraps each label's name, which takes the place of {}. By default the model's own."""
    multi_label: bool = False
    """Choose every label that reaches its threshold, not only the best."""
    tree: bool = False
    """Read the catalog as a tree: from its column parent or path, or from its nesting."""
    device: Device = "auto"
    """auto uses GPUs where there are any."""
    dtype: Literal["auto", "float32", "bfloat16", "int8"] = "auto"
    """auto is half precision on GPUs, and float32 on CPUs. There bfloat16 and int8 are coarser, and often faster."""
    max_length: int | None = setting("N", default=None, ge=SHORTEST_MAX_LENGTH)
    """Read at most N tokens at a time. By default the model's own limit."""
    text_prompt: str | None = setting("P", default=None)
    """Goes before each text that a dual model reads, as in 'passage: '. By default the model's own."""
    label_prompt: str | None = setting("P", default=None)
    """Goes before each label that a dual model reads, as in 'query: '. By default the model's own."""
    raw_text: bool = False
    """Also read each text's HTML markup, and the earlier mail that it quotes."""

    @property
    def stated_multi_label(self) -> bool | None:
        """None leaves it to labelled rows."""
        return self.multi_label if "multi_label" in self.model_fields_set else None

    @property
    def overrides(self) -> ModelOverrides:
        return ModelOverrides(max_length=self.max_length, text_prompt=self.text_prompt, label_prompt=self.label_prompt)


class DecisionSettings(CatalogSettings):
    threshold: float | None = setting("P", default=None, ge=0, le=1)
    """For labels without their own. By default none, or 0.5 with --multi-label."""
    shortlist: int | None = setting("K", default=None, ge=1)
    """Have a pair model score only the K labels that a dual model picks for each text. In a tree, 40."""
    shortlist_model: Text = setting("REF", default=DEFAULT_DUAL_MODEL)
    """The model that picks."""
    long_text: LongText = "truncate"
    """Cut a text that is longer than the model reads, or score overlapping windows of it."""

    @property
    def marks_unreadable(self) -> bool:
        """Whether the rule for default models applies. It never does to a model that the user names."""
        return False

    def catalog(self, without: Iterable[str] = ()) -> Catalog:
        name = self.labels if isinstance(self.labels, str | os.PathLike) else "The catalog"
        return load_catalog(self.labels, self.encoding, self.tree).without(without).check_tasks(name)

    def plain_catalog(self) -> Catalog:
        """For a run that does not adapt."""
        catalog = self.catalog()
        if catalog.hints:
            unused = " or ".join(map(repr, catalog.hints))
            log.warning("This run does not use the catalog's %s. `tars score --adapt` would.", unused)
        return Catalog.from_records(catalog.records()) if catalog.hints else catalog

    def scorer_options(self, model: str, top_k: int | None = None) -> ScorerOptions:
        return ScorerOptions(
            model=model,
            shortlist=self.shortlist,
            shortlist_model=self.shortlist_model,
            template=self.template,
            rule=DecisionRule(multi_label=self.multi_label, threshold=self.threshold, top_k=top_k),
            device=self.device,
            dtype=self.dtype,
            long_text=self.long_text,
            overrides=self.overrides,
            raw_text=self.raw_text,
            marks_unreadable=self.marks_unreadable,
        )


class OneModelSettings(Settings):
    model: Text = setting("REF", default=DEFAULT_PAIR_MODEL)
    """A Hub name, a folder or its URI, models:/NAME@ALIAS or models:/NAME/VERSION."""
    # What an existing output has settled.
    _marks_unreadable: bool | None = None

    @property
    def marks_unreadable(self) -> bool:
        """Whether the rule for default models applies. With --adapt, the model that scores comes from --encoder."""
        if self._marks_unreadable is not None:
            return self._marks_unreadable
        return ("encoder" if getattr(self, "adapt", False) else "model") not in self.model_fields_set

    def marking_unreadable(self, marks_unreadable: bool) -> Self:
        """Return a copy in which that rule is settled."""
        settled = self.model_copy()
        settled._marks_unreadable = marks_unreadable
        return settled


class ScorerSettings(OneModelSettings, DecisionSettings):
    top_k: int | None = setting("N", default=None, ge=1)
    """Keep the N best scores, and those of chosen labels. By default all, or 20 above 200 labels."""

    @property
    def scores_kept(self) -> int | None:
        return self.top_k

    def scorer(self) -> Scorer:
        return Scorer.resolve(self.scorer_options(self.model, self.scores_kept), self.plain_catalog())


class DocumentSettings(Settings):
    text_column: Names = setting("C", default=["text"], min_length=1)
    """The column with the text. Repeat it to join several."""
    workers: int | None = setting("N", default=None, ge=1)
    """How many Ray workers to use. By default sized from the cluster."""


class RunnerSettings(DocumentSettings):
    runner: RunnerName = "auto"
    """local works in this process. auto does so for a small run, unless there is a cluster or --workers is given."""

    @model_validator(mode="after")
    def _has_workers_only_on_ray(self) -> Self:
        if self.runner == "local" and self.workers not in (None, 1):
            raise ValueError("--runner local and --workers contradict each other. Give one.")
        return self

    @property
    def placement(self) -> Placement:
        return Placement(self.runner, self.workers)


class CorpusSettings(RunnerSettings):
    inputs: Tables = setting("INPUT", default=REQUIRED, kw_only=False, is_argument=True, min_length=1)
    """Files, folders or globs, here or in s3:// or gs://; a Delta folder; iceberg:NAMESPACE.TABLE; a Hub dataset."""


class _LabelColumnSettings(RunnerSettings):
    label_column: str | None = setting("C", default=None)
    """The column with the true labels. By default label, or labels."""
    none_label: Names = setting("L", default=[])
    """A label in the data which means that no other holds. It is never scored. Repeatable."""


class LabelledSettings(_LabelColumnSettings):
    data: Tables = setting("DATA", default=REQUIRED, kw_only=False, is_argument=True, min_length=1)
    """Labelled rows, in any form that a corpus may have, or a Hub dataset as NAME[:CONFIG][:SPLIT]."""


class ExampleSettings(_LabelColumnSettings):
    examples: Tables = setting("DATA", default=[])
    """Labelled rows to adapt to as well, such as a corrected review file. Repeatable."""


class VectorSettings(DecisionSettings):
    vectors: OptionalPath = setting("DIR", default=None)
    """A folder of each document's vector from a dual model. `score` fills it, and later runs read it."""

    @model_validator(mode="after")
    def _has_one_vector_a_text(self) -> Self:
        if self.vectors and self.long_text == "windows":
            raise ValueError("--vectors keeps one vector a document, and --long-text windows needs several. Give one.")
        return self


class AttachingSettings(Settings):
    attach_report: bool = False
    """Give the MLflow run an evaluation page. It quotes some texts, so it is sent only when asked for."""
