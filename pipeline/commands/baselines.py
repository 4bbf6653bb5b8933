"""Find the model that a candidate for an alias is compared with: the holder, or else the one that it came from."""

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
from tars_model.errors import InputError, listing

log = logging.getLogger("tars")


def holder_scorer(evaluation_set: EvaluationSet, candidate: Scorer, name: str, version: int) -> Scorer:
    """Return a scorer for the version that holds the alias."""
    return _asked_like(candidate, Model.resolve(f"{REGISTRY_SCHEME}{name}/{version}"), evaluation_set)


def origin_scorer(evaluation_set: EvaluationSet, candidate: Scorer) -> Scorer | None:
    """Return a scorer for the model that the candidate came from: its teacher, or else the model that was trained.

    It is None where nobody could use that model instead, because it cannot score or is gone. An outage is raised, so
    that it never lets a candidate through.
    """
    record = ModelFolder(StoragePath.of(candidate.model.checkpoint.folder)).record()
    origin = record.get("origin") or _origin_in_run(candidate.model, record)
    if origin is None:
        return None
    try:
        model = Model.resolve(origin["reference"])
        model = replace(model, checkpoint=ModelOverrides(**origin["overrides"]).apply(model.checkpoint))
        if model.checkpoint.fingerprint != origin["fingerprint"]:
            raise InputError(f"{origin['reference']} has changed since.")
    except InputError as error:
        log.warning("The candidate is not compared with the model that it started from. %s", error)
        return None
    if not model.checkpoint.has_head:
        log.info("The candidate started from %s, which has no head and cannot be measured.", model.checkpoint.name)
        return None
    baseline = _asked_like(candidate, model, evaluation_set)
    shortlist = record["settings"].get("shortlist")
    if shortlist and model.kind.cost_grows_with_labels:  # a teacher that needed one would take hours without
        baseline = replace(baseline, shortlist=shortlist, picker=Model.resolve(evaluation_set.settings.shortlist_model))
    return baseline


def _origin_in_run(model: Model, record: dict[str, Any]) -> dict[str, Any] | None:
    """Find the origin of a record that names none: the record has its fingerprint, and the MLflow run its name."""
    with mlflow_client() as client:
        tags = source_tags(client, str(model.registered_name), model.version or 0)
    for role in ("teacher", "model"):  # a language model as teacher has no fingerprint
        if role in tags and (fingerprints := record.get("settings", {}).get(f"{role}_fingerprint")):
            return {"reference": tags[role], "fingerprint": fingerprints.split()[0], "overrides": {}}
    return None


def _asked_like(candidate: Scorer, model: Model, evaluation_set: EvaluationSet) -> Scorer:
    """Return a scorer for `model` with those of the candidate's settings that its kind can take."""
    settings = evaluation_set.settings
    overrides = settings.overrides if model.kind.reads_prompts else settings.overrides.without_prompts
    baseline = candidate.with_model(model.with_overrides(overrides))
    if model.kind.cost_grows_with_labels:
        baseline = replace(baseline, picker=candidate.picker, shortlist=candidate.shortlist)
    if not baseline.shortlist and (shortlist := shortlist_for_tree(model, baseline.catalog)):
        baseline = replace(baseline, shortlist=shortlist, picker=Model.resolve(settings.shortlist_model))
    return _with_taught_names(replace(baseline, template=settings.template or baseline.template))


def _with_taught_names(baseline: Scorer) -> Scorer:
    """Drop the tree for a model that was taught the labels by their own names, and not by their paths."""
    if not baseline.catalog.tree:
        return baseline
    flat = Catalog(replace(label, parent=None) for label in baseline.catalog)
    taught = set(baseline.model.checkpoint.card.taught)
    by_name, by_path = (len(taught.intersection(each.wordings(baseline.template))) for each in (flat, baseline.catalog))
    if by_name <= by_path:
        return baseline
    # In a tree no model's own rule leaves a text without a label, so none does in its stand-in.
    return replace(baseline, catalog=flat, rule=replace(baseline.rule, force_label=True))


def unscorable_ids(scorer: Scorer) -> list[str]:
    """Return the ids that a model cannot score, as a static one cannot those it was not taught, and warn of them."""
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
