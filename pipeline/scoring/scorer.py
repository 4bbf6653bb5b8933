"""Everything that decides a document's result. Scoring, predicting and evaluating all go through this."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from pipeline.cluster.session import has_cluster
from pipeline.models import Model
from pipeline.settings.shared import ScorerSettings
from tars_model import Catalog, Classifier, DecisionRule, EncodedCatalog
from tars_model.catalog import check_template
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.classifiers.shortlist import shortlisted
from tars_model.engines.runtime import Device, Dtype, Runtime
from tars_model.tokens.windows import LongText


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
    def resolve(cls, settings: ScorerSettings, catalog: Catalog | None = None) -> Scorer:
        """Check the catalog, the template and the models, the cheapest first."""
        catalog = catalog or Catalog.load(settings.labels)
        catalog.check_tasks(settings.labels if isinstance(settings.labels, str | os.PathLike) else "The catalog")
        if settings.template is not None:
            check_template(settings.template)
        model = Model.resolve(settings.model)
        model.checkpoint.require_head()
        return cls(
            model,
            Model.resolve(settings.shortlist_model) if settings.shortlist else None,
            settings.shortlist,
            catalog,
            settings.template or model.checkpoint.card.template,
            DecisionRule(multi_label=settings.multi_label, threshold=settings.threshold, top_k=settings.top_k),
            settings.device,
            settings.dtype,
            settings.long_text,
        )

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

    def prepare(self) -> EncodedCatalog:
        """The work that all workers share, done once and before Ray starts, so that its errors come early."""
        runs_here_on_cpu = not has_cluster() and Runtime.choose(self.device).device == "cpu"
        classifier = self.load(device="cpu")
        encoded = classifier.encode_catalog(self.catalog, self.template)
        if runs_here_on_cpu:
            classifier.export()
        return encoded
