"""Defines `Scorer`, which holds all that decides a document's result. The driver resolves it, and workers load it."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from pipeline.models.model import Model
from pipeline.output.manifest import Manifest, ModelRecord, ScoringRecipe
from pipeline.output.vectors import VectorStore
from pipeline.storage.path import StoragePath
from tars_model import Catalog, Classifier, DecisionRule, InputError
from tars_model.catalog.labels import check_template
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, Checkpoint
from tars_model.classifiers.overrides import ModelOverrides
from tars_model.classifiers.tagger import Tagger
from tars_model.decisions.calibration_context import CalibrationContext
from tars_model.decisions.decider import Decider
from tars_model.engines.runtime import Device, Dtype
from tars_model.fingerprints import fingerprint_json
from tars_model.tokens.windows import LongText

# The nodes that a pair model scores for each text, in a tree that has more.
TREE_SHORTLIST = 40
log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class _SharedOptions:
    """The options that a scorer takes over as the user gave them."""

    device: Device = "auto"
    dtype: Dtype = "auto"
    long_text: LongText = "truncate"
    # Whether markup and quoted mail are read as they are stored.
    raw_text: bool = False
    # Whether tars chose the model. If that reads only English, a text in another language gets the status `unreadable`.
    marks_unreadable: bool = False
    # The catalog's file, if it has one, for messages.
    catalog_file: str | None = None


@dataclass(frozen=True, kw_only=True)
class ScorerOptions(_SharedOptions):
    """What the user said about scoring, before any model is looked up."""

    model: str
    shortlist: int | None = None
    shortlist_model: str = DEFAULT_DUAL_MODEL
    # None for the model's own.
    template: str | None = None
    rule: DecisionRule = field(default_factory=DecisionRule)
    overrides: ModelOverrides = field(default_factory=ModelOverrides)


@dataclass(frozen=True, kw_only=True)
class RowOptions:
    """The settings that decide an output's rows but not their scores."""

    layout: str = "documents"
    text_column: Sequence[str] = ("text",)
    id_column: str | None = None
    keep: Sequence[str] = ()
    keep_all: bool = False
    encoding: str | None = None
    candidates_column: str | None = None


def shortlist_for_tree(model: Model, catalog: Catalog) -> int | None:
    """Return the default shortlist's size. Only a pair model on a large tree has one."""
    is_costly = catalog.tree and model.kind.cost_grows_with_labels and len(catalog) > TREE_SHORTLIST
    return TREE_SHORTLIST if is_costly else None


@dataclass(frozen=True, kw_only=True)
class Scorer(_SharedOptions):
    """A model, a catalog and the rule that chooses labels. It holds no weights, so it is cheap to send to workers."""

    model: Model
    # The model that makes the shortlist.
    picker: Model | None
    shortlist: int | None
    catalog: Catalog
    template: str
    rule: DecisionRule

    def __post_init__(self) -> None:
        # Here, so that the rule follows the model and the catalog through every `replace`.
        object.__setattr__(self, "rule", self.rule.for_model(self.model.checkpoint.card, self.catalog, self.template))

    @classmethod
    def resolve(cls, options: ScorerOptions, catalog: Catalog, as_in: Manifest | None = None) -> Scorer:
        """Look up the models. With `as_in`, an alias or a branch means what it did when that manifest was written."""

        def find(reference: str, record: ModelRecord | None) -> Model:
            return Model.as_recorded(record, reference) if record else Model.resolve(reference)

        if options.template is not None:
            check_template(options.template)
        model = find(options.model, as_in.model if as_in else None)
        shortlist = options.shortlist or shortlist_for_tree(model, catalog)
        # Behind a shortlist, the dual model that the prompts are for is the one that picks.
        model = model.with_overrides(options.overrides.without_prompts if shortlist else options.overrides)
        model.checkpoint.require_head()
        picker = None
        if shortlist:
            picker = find(options.shortlist_model, as_in.shortlist_model if as_in else None)
            picker = picker.with_overrides(options.overrides)
        return cls(
            model=model,
            picker=picker,
            shortlist=shortlist,
            catalog=catalog,
            template=options.template or model.checkpoint.card.template,
            # Every score that was paid for is kept, so that new thresholds cost nothing.
            rule=replace(options.rule, top_k=options.rule.top_k or shortlist) if catalog.tree else options.rule,
            **{shared.name: getattr(options, shared.name) for shared in fields(_SharedOptions)},
        )

    def with_model(self, model: Model) -> Scorer:
        """Return a copy that scores with another model, its own template and no shortlist."""
        return replace(self, model=model, picker=None, shortlist=None, template=model.checkpoint.card.template)

    def recipe(self, rows: RowOptions) -> ScoringRecipe:
        """Return the record of everything that decides an output's rows."""
        # Settings are recorded as they take effect, so that spelling out a default is no change.
        kept = self.rule.scores_kept(len(self.catalog))
        effective = {
            "template": self.template,
            "multi_label": self.rule.multi_label,
            "threshold": self.rule.default_threshold or None,
            "top_k": kept if kept < len(self.catalog) else None,
            "shortlist": self.shortlist,
            "long_text": self.long_text,
            "layout": rows.layout,
            "text_column": list(rows.text_column),
            "id_column": rows.id_column,
            "keep": list(rows.keep),
        }
        # These are recorded only where they apply, so that an output from before a setting keeps its fingerprint.
        optional = {
            # int8 moves scores by more than rounding does, so they must not mix with others.
            "dtype": self.dtype == "int8" and self.dtype,
            "keep_all": rows.keep_all,
            "encoding": rows.encoding,
            "candidates_column": rows.candidates_column,
            "marks_unreadable": self.marks_unreadable,
            "model_rule": self.rule.model_rule,
        }
        effective |= {name: value for name, value in optional.items() if value}
        if not self.raw_text:
            effective["raw_text"] = False
        if not self.rule.force_label:
            effective["force_label"] = False
        return ScoringRecipe(
            model=self.model.record,
            shortlist_model=self.picker.record if self.picker else None,
            catalog=self.catalog.records(),
            catalog_fingerprint=self.catalog.fingerprint,
            settings=effective,
            settings_fingerprint=fingerprint_json(effective),
        )

    @property
    def calibration_context(self) -> CalibrationContext:
        """What a threshold that is fitted to these scores depends on."""
        return CalibrationContext(
            self.model.checkpoint, self.template, self.rule.multi_label, self.long_text == "windows"
        )

    @cached_property
    def decider(self) -> Decider:
        """The rule, applied to the catalog."""
        return Decider(self.catalog, self.rule)

    @property
    def checkpoints(self) -> list[Checkpoint]:
        """The model's checkpoint, and then the picker's if there is one."""
        return [model.checkpoint for model in (self.model, self.picker) if model]

    @property
    def scored_per_text(self) -> int:
        """How many labels get a score for each text."""
        return self.classifier("cpu").scored_per_text(self.catalog)

    @property
    def passes_per_text(self) -> int:
        """How often the model reads each text."""
        return self.classifier("cpu").passes_per_text(self.catalog)

    def classifier(
        self, device: Device, threads: int | None = None, local: list[Checkpoint] | None = None
    ) -> Classifier:
        """Return a classifier, which reads no weights until it is used. `local` has this node's checkpoints."""
        model, *picker = local or self.checkpoints
        options: dict[str, Any] = {"dtype": self.dtype, "long_text": self.long_text, "raw_text": self.raw_text}
        if picker:
            options |= {"shortlist": self.shortlist, "shortlist_model": picker[0]}
        classifier = Classifier.load(model, device=device, threads=threads, **options)
        classifier.marks_unreadable = self.marks_unreadable
        return classifier

    def vector_store(self, root: StoragePath | None, text_columns: Sequence[str]) -> VectorStore | None:
        """Open the folder of stored vectors, or return None if there is none or the model has no use for it."""
        if root is None:
            return None
        if encoder := self.classifier("cpu").vector_maker:
            return VectorStore.open(root, encoder, text_columns)
        checkpoint = self.model.checkpoint
        if self.model.kind.embeds_texts or self.picker:
            log.warning("--vectors is not used: a static model embeds a text faster than its vector is read.")
            return None
        raise InputError(
            f"{checkpoint.name} is a {checkpoint.card.kind} model, which has no vector for a text. "
            "Leave out --vectors, or give --adapt, a dual --model, or a pair model's --shortlist."
        )

    def load(self, device: Device | None = None) -> Tagger:
        """Return a tagger for this process. A catalog that was calibrated for other scores is refused."""
        self.calibration_context.check(self.catalog, self.catalog_file)
        classifier = self.classifier(device or self.device)
        return Tagger(classifier, classifier.encode_catalog(self.catalog, self.template), self.rule)

    @property
    def on_driver(self) -> Scorer:
        """The scorer for this process. `--device cuda` speaks of the workers, and the driver may have no GPU."""
        return replace(self, device="auto") if self.device == "cuda" else self

    def load_on_driver(self) -> Tagger:
        """Load the model in this process, on a GPU only if it has one."""
        return self.on_driver.load()
