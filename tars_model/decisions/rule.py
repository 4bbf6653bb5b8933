"""The rule that turns scores into labels: what the user asks for, and what the model brings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tars_model.catalog import Catalog, Label
from tars_model.catalog.task_types import TaskType
from tars_model.checkpoints.card import ModelCard
from tars_model.errors import InputError

MULTI_LABEL_THRESHOLD = 0.5
# A pair model plainly refuses a label that it scores lower.
REFUSAL = 0.01
LARGE_CATALOG = 200
LARGE_CATALOG_TOP_K = 20


@dataclass(frozen=True, kw_only=True)
class DecisionRule:
    """The rule that turns scores into labels.

    `threshold` applies to labels that have none of their own. `top_k` limits the scores that are kept beside those of
    the chosen labels. `force_label` gives every text its best label, whatever the model's own rule would say.
    """

    multi_label: bool = False
    threshold: float | None = None
    top_k: int | None = None
    force_label: bool = False

    # The model's own rule, which `for_model` fills in. Any threshold of the user's goes before it.
    floor: float = 0
    learnt_thresholds: Mapping[str, float] = field(default_factory=dict)
    catch_alls: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise InputError(f"The threshold is {self.threshold}. Give a number from 0 to 1.")
        if self.top_k is not None and self.top_k < 1:
            raise InputError(f"top_k is {self.top_k}. Keep at least one score.")

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> DecisionRule:
        """Return the rule that an output's settings record, without their `top_k`."""
        own = settings.get("model_rule", {})
        usual = cls(multi_label=settings["multi_label"])
        threshold = settings["threshold"] or 0
        return replace(
            usual,
            threshold=None if threshold == usual.default_threshold else threshold,
            floor=own.get("floor", 0),
            learnt_thresholds=own.get("learnt_thresholds", {}),
            catch_alls=tuple(own.get("catch_alls", ())),
        )

    @property
    def model_rule(self) -> dict[str, Any]:
        """Return the parts of the model's own rule that apply, for an output's settings."""
        parts = {"floor": self.floor, "learnt_thresholds": self.learnt_thresholds, "catch_alls": [*self.catch_alls]}
        return {name: value for name, value in parts.items() if value}

    def for_model(self, card: ModelCard, catalog: Catalog, template: str) -> DecisionRule:
        """Return this rule with the model's own, by which a text that fits no label gets none, or the catch-all."""
        plain = replace(self, floor=0, learnt_thresholds={}, catch_alls=())
        if self.threshold is not None or catalog.tree:
            return plain
        types = catalog.task_types(self.multi_label)
        learnt = {}
        for label, wording in zip(catalog, catalog.wordings(template), strict=True):
            taught = card.taught_label(wording, label.task)
            is_forced = self.force_label and types[label.task] == "single"
            if taught and taught.threshold and taught.task_type == types[label.task] and not is_forced:
                learnt[label.id] = taught.threshold
        if self.force_label:
            return replace(plain, learnt_thresholds=learnt)
        # Under the user's thresholds, a row with no label is one that is in doubt, and not one that fits none.
        with_thresholds = {label.task for label in catalog if label.threshold is not None}
        catch_alls = [catalog.ids[at] for task, at in catalog.catch_alls.items() if task not in with_thresholds]
        floor = REFUSAL if card.pair and "single" in types.values() else 0
        return replace(plain, floor=floor, learnt_thresholds=learnt, catch_alls=tuple(sorted(catch_alls)))

    @property
    def default_threshold(self) -> float:
        """Return the threshold that the user's settings give a label which has none of its own."""
        if self.threshold is None:
            return MULTI_LABEL_THRESHOLD if self.multi_label else 0.0
        return self.threshold

    def threshold_of(self, label: Label, task_type: TaskType) -> float:
        """Return the score that a label must reach."""
        for threshold in (label.threshold, self.threshold, self.learnt_thresholds.get(label.id)):
            if threshold is not None:
                return threshold
        return {"single": self.floor, "multi": MULTI_LABEL_THRESHOLD, "scale": 0}[task_type]

    def scores_kept(self, labels: int) -> int:
        """Return how many of a text's best scores the output has, for a catalog of that size."""
        return min(labels, self.top_k or (LARGE_CATALOG_TOP_K if labels > LARGE_CATALOG else labels))
