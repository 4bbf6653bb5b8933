"""The model that a candidate for an alias is compared with: the holder, or else the one that it started from."""

import logging
from dataclasses import replace
from typing import Any

from pipeline.evaluation.exam import Exam
from pipeline.models import REGISTRY_SCHEME, Model
from pipeline.scoring.scorer import Scorer
from pipeline.tracking.registry import source_tags
from pipeline.tracking.store import mlflow_client
from pipeline.training.model_folder import ModelFolder
from tars_model.errors import TarsError, listing
from tars_model.reading import Reading

log = logging.getLogger("tars")


def holder_scorer(exam: Exam, candidate: Scorer, name: str, version: int) -> Scorer:
    return _asked_like(candidate, Model.resolve(f"{REGISTRY_SCHEME}{name}/{version}"), exam)


def origin_scorer(exam: Exam, candidate: Scorer) -> Scorer | None:
    """None where it started from nothing that can score. A student starts from its teacher."""
    record = ModelFolder(candidate.model.checkpoint.folder).record()
    origin = record["origin"] if "origin" in record else _origin_in_run(candidate.model, record)
    if origin is None:
        return None
    model = Model.resolve(origin["reference"])
    model = replace(model, checkpoint=Reading(**origin["reading"]).apply(model.checkpoint))
    if model.checkpoint.fingerprint != origin["fingerprint"]:
        raise TarsError(f"{origin['reference']} has changed since.")
    if model.checkpoint.card.kind == "encoder":
        log.info("The candidate started from %s, which has no head and cannot be measured.", model.checkpoint.name)
        return None
    rival = _asked_like(candidate, model, exam)
    if shortlist := record["settings"].get("shortlist"):  # a teacher that needed one would take hours without
        rival = replace(rival, shortlist=shortlist, picker=Model.resolve(exam.settings.shortlist_model))
    return rival


def _origin_in_run(model: Model, record: dict[str, Any]) -> dict[str, Any] | None:
    """An older record has only the fingerprint, and its run the name."""
    with mlflow_client() as client:
        tags = source_tags(client, str(model.registered_name), model.version or 0)
    role = "teacher" if "teacher" in tags else "model"
    fingerprints = record.get("settings", {}).get(f"{role}_fingerprint", "").split()
    if role not in tags or not fingerprints:
        return None
    return {"reference": tags[role], "fingerprint": fingerprints[0], "reading": {}}


def _asked_like(candidate: Scorer, model: Model, exam: Exam) -> Scorer:
    """As far as its kind allows, so that it never stands in the way of measuring the candidate."""
    card, settings = model.checkpoint.card, exam.settings
    is_pair = card.kind == "pair"
    model = model.read_with(settings.reading.without_prompts if is_pair else settings.reading)
    rival = replace(candidate, model=model, template=settings.template or card.template)
    if not is_pair:
        rival = replace(rival, picker=None, shortlist=None)
    return rival


def unscorable_ids(scorer: Scorer) -> list[str]:
    """A static student cannot judge a wording that it was not taught."""
    checkpoint = scorer.model.checkpoint
    if not (checkpoint.card.kind == "static" and checkpoint.card.student):
        return []
    taught = set(checkpoint.card.taught)
    wordings = scorer.catalog.wordings(scorer.template)
    ids = [id_ for id_, wording in zip(scorer.catalog.ids, wordings, strict=True) if wording not in taught]
    if ids:
        log.warning("%s was not taught %s, and is counted as never choosing them.", checkpoint.name, listing(ids, 8))
    return ids
