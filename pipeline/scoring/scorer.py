"""Everything that decides a document's result. Scoring, predicting and evaluating all go through this."""

from __future__ import annotations

import logging
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pipeline.cluster.session import has_cluster
from pipeline.models import Model
from pipeline.output.manifest import Manifest, ModelRecord
from pipeline.settings.scoring import ScoreSettings
from pipeline.settings.shared import ScorerSettings
from pipeline.storage.copies import load_catalog
from tars_model import Catalog, Classifier, DecisionRule, EncodedCatalog
from tars_model.calibration.marks import Asking
from tars_model.catalog import check_template
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.classifiers.shortlist import shortlisted
from tars_model.decisions import Decider
from tars_model.engines.runtime import Device, Dtype, Runtime
from tars_model.errors import InputError
from tars_model.fingerprints import fingerprint_json
from tars_model.reading import Reading
from tars_model.tokens.windows import LongText

log = logging.getLogger("tars")


@dataclass(frozen=True)
class Scorer:
    model: Model
    picker: Model | None
    shortlist: int | None
    catalog: Catalog
    template: str
    rule: DecisionRule
    device: Device
    dtype: Dtype
    long_text: LongText

    @classmethod
    def resolve(cls, settings: ScorerSettings, catalog: Catalog | None = None, as_in: Manifest | None = None) -> Scorer:
        """Check the catalog, the template and the models, the cheapest first."""

        def find(reference: str, record: ModelRecord | None, reading: Reading) -> Model:
            model = Model.recall(record, reference) if record else Model.resolve(reference)
            return model.read_with(reading)

        catalog = catalog or load_catalog(settings.labels)
        catalog.check_tasks(settings.labels if isinstance(settings.labels, str | os.PathLike) else "The catalog")
        if settings.template is not None:
            check_template(settings.template)
        # Behind a shortlist, the dual model that the prompts are for is the one that picks.
        reading = settings.reading.without_prompts if settings.shortlist else settings.reading
        model = find(settings.model, as_in.model if as_in else None, reading)
        model.checkpoint.require_head()
        picker = None
        if settings.shortlist:
            picker = find(settings.shortlist_model, as_in.shortlist_model if as_in else None, settings.reading)
        scorer = cls(
            model,
            picker,
            settings.shortlist,
            catalog,
            settings.template or model.checkpoint.card.template,
            DecisionRule(multi_label=settings.multi_label, threshold=settings.threshold, top_k=settings.top_k),
            settings.device,
            settings.dtype,
            settings.long_text,
        )
        if mismatch := scorer.asking.mismatch(catalog):
            log.warning("%s", mismatch)
        return scorer

    @classmethod
    def of_unfinished(cls, stored: Manifest | None, settings: ScoreSettings, catalog: Catalog) -> Scorer | None:
        """The scorer that a stopped run began with, if this is the same command, wherever an alias points now."""
        if not stored or not stored.running or stored.catalog_fingerprint != catalog.fingerprint:
            return None
        try:
            scorer = cls.resolve(settings, catalog, as_in=stored)
        except InputError:  # that version has been deleted
            return None
        return (
            None
            if stored.changes(scorer.manifest(settings, settings.id_column or stored.settings["id_column"]))
            else scorer
        )

    def manifest(self, settings: ScoreSettings, id_column: str | None) -> Manifest:
        # As they take effect, so that spelling out a default is no change.
        effective = {
            "template": self.template,
            "multi_label": self.rule.multi_label,
            "threshold": self.rule.default_threshold or None,
            "top_k": kept if (kept := self.rule.scores_kept(len(self.catalog))) < len(self.catalog) else None,
            "shortlist": self.shortlist,
            "long_text": self.long_text,
            "layout": settings.layout,
            "text_column": list(settings.text_column),
            "id_column": id_column,
            "keep": list(dict.fromkeys(settings.keep)),
        }
        return Manifest(
            model=self.model.record,
            shortlist_model=self.picker.record if self.picker else None,
            catalog=self.catalog.records(),
            catalog_fingerprint=self.catalog.fingerprint,
            settings=effective,
            settings_fingerprint=fingerprint_json(effective),
        )

    @property
    def asking(self) -> Asking:
        return Asking(self.model.checkpoint, self.template, self.rule.multi_label, self.long_text == "windows")

    @cached_property
    def decider(self) -> Decider:
        return Decider(self.catalog, self.rule)

    @property
    def checkpoints(self) -> list[Checkpoint]:
        return [model.checkpoint for model in (self.model, self.picker) if model]

    @property
    def scored_per_text(self) -> int:
        return shortlisted(self.catalog, self.shortlist)

    def load(
        self, device: Device | None = None, threads: int | None = None, local: list[Checkpoint] | None = None
    ) -> Classifier:
        """`local` has this node's copies of the checkpoints."""
        model, *picker = local or self.checkpoints
        options: dict[str, Any] = {"shortlist": self.shortlist, "shortlist_model": picker[0]} if picker else {}
        options |= {"dtype": self.dtype, "long_text": self.long_text}
        return Classifier.load(model, device=device or self.device, threads=threads, **options)

    def load_on_driver(self) -> Classifier:
        """`--device cuda` speaks of the workers. The machine that directs them may have no GPU."""
        return self.load(device="cpu" if self.device == "cpu" else "auto")

    def prepare(self) -> EncodedCatalog:
        """The work that all workers share, done once and before Ray starts, so that its errors come early."""
        runs_here_on_cpu = not has_cluster() and Runtime.choose(self.device).device == "cpu"
        classifier = self.load(device="cpu")
        encoded = classifier.encode_catalog(self.catalog, self.template)
        if runs_here_on_cpu and classifier.runtime.dtype == "float32":
            classifier.export()
        return encoded
