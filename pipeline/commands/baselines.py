"""The model that a candidate for an alias is compared with: the holder, or else the one that it started from."""

import logging
from dataclasses import replace
from typing import Any

from pipeline.commands.evaluation_set import EvaluationSet
from pipeline.models.folder import ModelFolder
from pipeline.models.model import REGISTRY_SCHEME, Model
from pipeline.models.scorer import Scorer, shortlist_for_tree
from pipeline.storage.path import StoragePath
from pipeline.tracking.registry import source_tags
from pipeline.tracking.store import mlflow_client
from tars_model import Catalog
from tars_model.classifiers.overrides import ModelOverrides
from tars_model.errors import TarsError, listing

log = logging.getLogger("tars")


def holder_scorer(evaluation_set: EvaluationSet, candidate: Scorer, name: str, version: int) -> Scorer:
    return _asked_like(candidate, Model.resolve(f"{REGISTRY_SCHEME}{name}/{version}"), evaluation_set)


def origin_scorer(evaluation_set: EvaluationSet, candidate: Scorer) -> Scorer | None:
    """None where it started from nothing that can score. A student starts from its teacher."""
    record = ModelFolder(StoragePath.of(candidate.model.checkpoint.folder)).record()
    origin = record["origin"] if "origin" in record else _origin_in_run(candidate.model, record)
    if origin is None:
        return None
    model = Model.resolve(origin["reference"])
    model = replace(model, checkpoint=ModelOverrides(**origin["overrides"]).apply(model.checkpoint))
    if model.checkpoint.fingerprint != origin["fingerprint"]:
        raise TarsError(f"{origin['reference']} has changed since.")
    if not model.checkpoint.has_head:
        log.info("The candidate started from %s, which has no head and cannot be measured.", model.checkpoint.name)
        return None
    baseline = _asked_like(candidate, model, evaluation_set)
    if shortlist := record["settings"].get("shortlist"):  # a teacher that needed one would take hours without
        baseline = replace(baseline, shortlist=shortlist, picker=Model.resolve(evaluation_set.settings.shortlist_model))
    return baseline


def _origin_in_run(model: Model, record: dict[str, Any]) -> dict[str, Any] | None:
    """An older record has only the fingerprint, and its run the name."""
    with mlflow_client() as client:
        tags = source_tags(client, str(model.registered_name), model.version or 0)
    role = "teacher" if "teacher" in tags else "model"
    fingerprints = record.get("settings", {}).get(f"{role}_fingerprint", "").split()
    if role not in tags or not fingerprints:
        return None
    return {"reference": tags[role], "fingerprint": fingerprints[0], "overrides": {}}


def _asked_like(candidate: Scorer, model: Model, evaluation_set: EvaluationSet) -> Scorer:
    """As far as its kind allows, so that it never stands in the way of measuring the candidate."""
    settings = evaluation_set.settings
    overrides = settings.overrides if model.kind.reads_prompts else settings.overrides.without_prompts
    baseline = candidate.with_model(model.with_overrides(overrides))
    if model.kind.cost_grows_with_labels:
        baseline = replace(baseline, picker=candidate.picker, shortlist=candidate.shortlist)
    if not baseline.shortlist and (shortlist := shortlist_for_tree(model, baseline.catalog)):
        baseline = replace(baseline, shortlist=shortlist, picker=Model.resolve(settings.shortlist_model))
    return _with_taught_names(replace(baseline, template=settings.template or baseline.template))


def _with_taught_names(baseline: Scorer) -> Scorer:
    """A model that was taught a tree's labels by their own names would not know them by their paths."""
    if not baseline.catalog.tree:
        return baseline
    flat = Catalog(replace(label, parent=None) for label in baseline.catalog)
    taught = set(baseline.model.checkpoint.card.taught)
    by_name, by_path = (len(taught.intersection(each.wordings(baseline.template))) for each in (flat, baseline.catalog))
    return replace(baseline, catalog=flat) if by_name > by_path else baseline


def unscorable_ids(scorer: Scorer) -> list[str]:
    wordings = scorer.catalog.wordings(scorer.template)
    unscorable = set(scorer.classifier("cpu").unscorable(wordings))
    ids = [id_ for id_, wording in zip(scorer.catalog.ids, wordings, strict=True) if wording in unscorable]
    if ids:
        log.warning(
            "%s was not taught %s, and is counted as never choosing them.",
            scorer.model.checkpoint.name,
            listing(ids, 8),
        )
    return ids
