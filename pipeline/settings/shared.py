"""Declares the settings that mean the same on every command that has them."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, Self

from pydantic import model_validator

from pipeline.inputs.catalogs import load_catalog
from pipeline.models.languages import with_default_model
from pipeline.models.scorer import Scorer, ScorerOptions
from pipeline.output.manifest import ScoringRecipe
from pipeline.runners.placement import Placement, RunnerName
from pipeline.settings.base import REQUIRED, Settings, setting
from pipeline.settings.conversions import EncodingName, Labels, Names, OptionalPath, Tables, Text
from tars_model import Catalog, DecisionRule
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, DEFAULT_PAIR_MODEL
from tars_model.classifiers.overrides import SHORTEST_MAX_LENGTH, ModelOverrides
from tars_model.engines.runtime import Device
from tars_model.texts import Texts
from tars_model.tokens.windows import LongText

log = logging.getLogger("tars")


class CatalogSettings(Settings):
    """The settings for the catalog, and for how a model reads labels and texts."""

    labels: Labels = setting("CATALOG", default=REQUIRED, kw_only=False)
    """A comma-separated list, or a table of labels in any format that an input may have."""
    encoding: EncodingName = setting("E", default=None)
    """The encoding of text files that are not UTF-8, such as cp1251. By default it is detected."""
    template: str | None = setting("T", default=None)
    """Wraps each label's name, which takes the place of {}. By default the model's own."""
    multi_label: bool = False
    """Choose every label that reaches its threshold, not only the best, in each task that has no task_type."""
    tree: bool = False
    """Read the catalog as a tree: from its column parent or path, or from its nesting."""
    device: Device = "auto"
    """auto uses GPUs where there are any."""
    dtype: Literal["auto", "float32", "bfloat16", "int8"] = "auto"
    """auto is half precision on GPUs. On CPUs it is float32, or a coarser type that an adapted model has passed."""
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
        """--multi-label if it was given, or None, which leaves the question to the labelled rows."""
        return self.multi_label if "multi_label" in self.model_fields_set else None

    @property
    def overrides(self) -> ModelOverrides:
        """The settings that change what the model reads."""
        return ModelOverrides(max_length=self.max_length, text_prompt=self.text_prompt, label_prompt=self.label_prompt)


class DecisionSettings(CatalogSettings):
    """The settings for which labels are scored and chosen."""

    threshold: float | None = setting("P", default=None, ge=0, le=1)
    """For labels without their own. By default the model's own rule, or 0.5 with --multi-label."""
    force_label: bool = False
    """Give every text its best label, even where none fits."""
    shortlist: int | None = setting("K", default=None, ge=1)
    """Have a pair model score only the K labels that a dual model picks for each text. In a tree, 40."""
    shortlist_model: Text = setting("REF", default=DEFAULT_DUAL_MODEL)
    """The model that picks."""
    long_text: LongText = "truncate"
    """Cut a text that is longer than the model reads, or score overlapping windows of it."""

    @model_validator(mode="after")
    def _uses_its_shortlist_model(self) -> Self:
        # A teacher takes a shortlist by itself when the catalog is large.
        has_teacher = hasattr(self, "teacher") or getattr(self, "adapt", False)
        if not (self.shortlist or self.tree or has_teacher):
            self.refuse_ignored("shortlist_model", because="the run has no shortlist. Add --shortlist")
        return self

    @model_validator(mode="after")
    def _can_force_a_label(self) -> Self:
        if self.force_label and (self.multi_label or self.threshold):
            other = "--multi-label" if self.multi_label else "--threshold"
            raise ValueError(f"--force-label and {other} contradict each other. Give one.")
        return self

    @property
    def rule(self) -> DecisionRule:
        """What these settings say about choosing labels."""
        return DecisionRule(multi_label=self.multi_label, threshold=self.threshold, force_label=self.force_label)

    @property
    def marks_unreadable(self) -> bool:
        """Whether the rule for default models applies. It never does to a model that the user names."""
        return False

    @property
    def catalog_file(self) -> str | None:
        """The catalog as the user named it, for messages. None for one in memory."""
        return os.fspath(self.labels) if isinstance(self.labels, str | os.PathLike) else None

    def catalog(self, without: Iterable[str] = ()) -> Catalog:
        """Load and check the catalog, leaving out the ids in `without`."""
        name = self.catalog_file or "The catalog"
        return load_catalog(self.labels, self.encoding, self.tree).without(without).check_tasks(name)

    def plain_catalog(self) -> Catalog:
        """Load the catalog for a run that does not adapt, and warn of the columns that only adapting uses."""
        catalog = self.catalog()
        if catalog.hints:
            unused = " or ".join(map(repr, catalog.hints))
            log.warning("This run does not use the catalog's %s. `tars score --adapt` would.", unused)
        return Catalog.from_records(catalog.records()) if catalog.hints else catalog

    def scorer_options(self, model: str, top_k: int | None = None) -> ScorerOptions:
        """Return what these settings say about scoring with `model`."""
        return ScorerOptions(
            model=model,
            shortlist=self.shortlist,
            shortlist_model=self.shortlist_model,
            template=self.template,
            rule=replace(self.rule, top_k=top_k),
            device=self.device,
            dtype=self.dtype,
            long_text=self.long_text,
            overrides=self.overrides,
            raw_text=self.raw_text,
            marks_unreadable=self.marks_unreadable,
            catalog_file=self.catalog_file,
        )


class OneModelSettings(Settings):
    """The settings for which model scores."""

    model: Text = setting("REF", default=DEFAULT_PAIR_MODEL)
    """A Hub name, a folder or its URI, models:/NAME@ALIAS or models:/NAME/VERSION. The default suits the language."""
    _followed: ScoringRecipe | None = None

    @property
    def followed(self) -> ScoringRecipe | None:
        """The recipe of the stored scores whose rules this run keeps to, if there are any."""
        return self._followed

    def following(self, recipe: ScoringRecipe) -> Self:
        """Return a copy that keeps to the rules of stored scores."""
        copy = self.model_copy()
        copy._followed = recipe
        return copy

    @property
    def marks_unreadable(self) -> bool:
        """Whether the rule for default models applies. With --adapt, the model that scores comes from --encoder."""
        is_default = ("encoder" if getattr(self, "adapt", False) else "model") not in self.model_fields_set
        if self.followed is None:
            return is_default
        # To name the model that an output has anyway is no change.
        return "marks_unreadable" in self.followed.settings and (is_default or self.model == self.followed.model.name)


class ScorerSettings(OneModelSettings, DecisionSettings):
    """The settings for scoring with one model."""

    top_k: int | None = setting("N", default=None, ge=1)
    """Keep the N best scores, and those of chosen labels. By default all, or 20 above 200 labels."""

    @property
    def scores_kept(self) -> int | None:
        """How many of a text's best scores are kept, or None for the default."""
        return self.top_k

    def scorer(self, texts: Texts = ()) -> Scorer:
        """Resolve the model and the catalog. If no model was named, the default is one that can read `texts`."""
        catalog = self.plain_catalog()
        options = self.scorer_options(self.model, self.scores_kept)
        return Scorer.resolve(with_default_model(options, catalog, texts), catalog)


class DocumentSettings(Settings):
    """The settings for where the text is, and how many workers read it."""

    text_column: Names = setting("C", default=["text"], min_length=1)
    """The column with the text. Repeat it to join several."""
    workers: int | None = setting("N", default=None, ge=1)
    """How many Ray workers to use. By default sized from the cluster."""


class RunnerSettings(DocumentSettings):
    """The settings for where the work runs."""

    runner: RunnerName = "auto"
    """local works in this process. auto does so for a small run, unless there is a cluster or --workers is given."""

    @model_validator(mode="after")
    def _has_workers_only_on_ray(self) -> Self:
        if self.runner == "local" and self.workers not in (None, 1):
            raise ValueError("--runner local and --workers contradict each other. Give one.")
        return self

    @property
    def placement(self) -> Placement:
        """The choice between this process and Ray."""
        return Placement(self.runner, self.workers)


class CorpusSettings(RunnerSettings):
    """The settings for the corpus to read."""

    inputs: Tables = setting("INPUT", default=REQUIRED, kw_only=False, is_argument=True, min_length=1)
    """Files, folders or globs, here or in s3:// or gs://; a Delta folder; iceberg:NAMESPACE.TABLE; a Hub dataset."""


class _LabelColumnSettings(RunnerSettings):
    label_column: str | None = setting("C", default=None)
    """The column with the true labels. By default label, or labels."""
    none_label: Names = setting("L", default=[])
    """A label in the data which means that no other holds. It is never scored. Repeatable."""


class LabelledSettings(_LabelColumnSettings):
    """The settings for the labelled rows to read."""

    data: Tables = setting("DATA", default=REQUIRED, kw_only=False, is_argument=True, min_length=1)
    """Labelled rows, in any form that a corpus may have, or a Hub dataset as NAME[:CONFIG][:SPLIT]."""


class ExampleSettings(_LabelColumnSettings):
    """The settings for the labelled examples to adapt to."""

    examples: Tables = setting("DATA", default=[])
    """Labelled rows to adapt to as well, such as a corrected review file. Repeatable."""


class VectorSettings(DecisionSettings):
    """The settings for stored vectors."""

    vectors: OptionalPath = setting("DIR", default=None)
    """A folder of each document's vector from a dual model. `score` fills it, and later runs read it."""

    @model_validator(mode="after")
    def _has_one_vector_a_text(self) -> Self:
        if self.vectors and self.long_text == "windows":
            raise ValueError("--vectors keeps one vector a document, and --long-text windows needs several. Give one.")
        return self


class AttachingSettings(Settings):
    """The settings for what is attached to an MLflow run."""

    attach_report: bool = False
    """Give the MLflow run an evaluation page. It quotes some texts, so it is sent only when asked for."""
