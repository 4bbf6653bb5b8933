"""Run `tars promote` and `tars rollback`."""

import json
import logging
import re
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any

from pipeline.commands.baselines import holder_scorer, origin_scorer, unscorable_ids
from pipeline.commands.evaluation_set import Evaluation, EvaluationSet
from pipeline.inputs.selection import read_labels_and_fingerprint
from pipeline.results import REFUSED, Result
from pipeline.settings.evaluation import PromoteSettings, RollbackSettings
from pipeline.tracking.promotion_log import log_promotion
from pipeline.tracking.registry import find_version, holder_of, move_alias, past_holders
from pipeline.tracking.store import mlflow_client
from tars_model.decisions.chance import ROUNDING, SIGNIFICANCE, p_value
from tars_model.decisions.metrics import ERROR, usual_metric
from tars_model.errors import InputError, TarsError, listing

log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class PromoteResult(Result):
    """The decision on a candidate for an alias, with the figures that it rests on."""

    name: str
    version: int
    alias: str
    promoted: bool
    reason: str
    metric: str
    documents: int
    candidate: float
    holder: float | None
    holder_version: int | None
    # With no holder: the model that the candidate started from, and its figure.
    origin_model: str | None
    origin: float | None
    # The chance of so large a difference from that model if both were equally good, and whether it is over 5%.
    p_value: float | None
    within_chance: bool | None
    # The labels whose F1 is lower than the holder's, or with no holder than the origin's.
    worse_labels: list[dict[str, Any]]
    # Labels that the candidate gave no document, and rows that it was trained on.
    never_chosen: list[str]
    trained_on: int
    run_id: str | None = None

    @property
    def exit_code(self) -> int:
        """Return 3 if the candidate was refused."""
        return 0 if self.promoted else REFUSED


@dataclass(frozen=True, kw_only=True)
class RollbackResult(Result):
    """The version that an alias went back to, and the one that it left."""

    name: str
    alias: str
    version: int
    previous_version: int


def run_promotion(settings: PromoteSettings) -> PromoteResult:
    """Measure a version against the holder or its origin, record the decision, and move the alias if it wins."""
    name = settings.name
    alias = settings.alias
    version = settings.version
    if re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE):
        raise InputError(f"MLflow reserves the alias {alias!r}. Choose another --alias.")
    # Thresholds that were fitted to one of the two models would favour it.
    evaluation_set = EvaluationSet(settings, settings.catalog(without=settings.none_label).uncalibrated())
    metric = _metric(settings, evaluation_set)
    with mlflow_client() as client:
        holder = holder_of(client, name, alias)
    scorer = evaluation_set.scorer(f"models:/{name}/{version}", settings.attach_report)
    baseline = None
    if holder and holder != version:
        baseline = holder_scorer(evaluation_set, scorer, name, holder)
    elif not holder and settings.compare_origin:
        baseline = origin_scorer(evaluation_set, scorer)

    candidate = evaluation_set.evaluate(scorer, settings.attach_report)
    pages = {"report.html": candidate.page}
    other = candidate if holder == version else None
    if baseline:
        other = evaluation_set.evaluate(baseline, settings.attach_report, unscorable_ids(baseline))
        pages["holder-report.html" if holder else "origin-report.html"] = other.page
    result = _decide(settings, metric, candidate, holder, other)

    decision = asdict(result) | {"margin": settings.margin, "floor": settings.floor, "time": _now()}
    for key in ("run_id", "warnings", "never_chosen"):
        del decision[key]
    decision |= {
        "data_fingerprint": read_labels_and_fingerprint(evaluation_set.data)[1],
        "catalog_fingerprint": evaluation_set.catalog.fingerprint,
    }
    # MLflow limits the length of a tag.
    decision["worse_labels"] = [worse["label"][:100] for worse in result.worse_labels[:5]]
    with mlflow_client() as client:
        decision["run_id"] = run_id = log_promotion(client, decision, pages if settings.attach_report else {})
        # MLflow cannot compare and swap, so look again just before moving.
        if holder_of(client, name, alias) != holder:
            raise TarsError(f"{name}@{alias} moved while the models were being compared. Run the command again.")
        if result.promoted and holder != version:
            before = past_holders(client, name, alias)
            if holder and before[-1:] != [holder]:
                before.append(holder)
            move_alias(client, name, alias, version, before)
        _record(client, name, version, alias, "promoted" if result.promoted else "refused", decision)
    return replace(result, run_id=run_id)


def _metric(settings: PromoteSettings, evaluation_set: EvaluationSet) -> str:
    """Return the name of the figure that decides, after checking that the rows and the floor suit it."""
    data = evaluation_set.data
    metric = settings.metric or usual_metric(data.catalog, data.multi_label)
    if metric == ERROR and not data.labelled_tasks.intersection(data.catalog.scales):
        raise InputError(f"{data.name} has no grade of a task whose task_type is scale. Choose another --metric.")
    if metric != ERROR and settings.floor > 1:
        raise InputError(f"--floor is {settings.floor:g}, which no {metric} can reach. Give a number from 0 to 1.")
    return metric


def _decide(
    settings: PromoteSettings, metric: str, measured: Evaluation, holder_version: int | None, rival: Evaluation | None
) -> PromoteResult:
    """Decide on the candidate. Its rival is the holder, or with no holder the model that it came from."""
    candidate = measured.result
    other = rival.result if rival else None
    origin = None if holder_version else other
    ours = getattr(candidate, metric)
    theirs = getattr(other, metric, None)
    # Of an error, less is better.
    sign = -1 if metric == ERROR else 1
    chance = p_value(measured.counts, rival.counts, metric) if rival and rival is not measured else None
    target = f"{settings.name}@{settings.alias}"
    figures = f"version {settings.version} has {metric} {ours:.4f} on {candidate.documents:,} documents"
    if holder_version:
        figures += f" and the holder, version {holder_version}, {theirs:.4f}"
    else:
        figures += f" and {target} had no holder"
    if origin:
        figures += f"; {origin.model['name']}, which it started or learnt from, has {theirs:.4f}"
    if settings.floor and sign * (ours - settings.floor) < -ROUNDING:
        promoted = False
        reason = f"Refused: {figures}; the floor is {settings.floor:g}."
    elif holder_version == settings.version:
        promoted = True
        reason = f"Version {settings.version} already holds {target}, with {metric} {ours:.4f}."
    elif theirs is not None and sign * (ours - theirs) < settings.margin - ROUNDING:
        margin = f"; the margin is {settings.margin:g}" if settings.margin else ""
        promoted = False
        reason = f"Refused: {figures}{margin}. {target} has not moved."
        if origin:
            reason += " Use that model, or accept some loss with a negative --margin."
    else:
        promoted = True
        reason = f"Promoted to {target}: {figures}."
    if chance is not None and chance > SIGNIFICANCE:
        reason += f" The difference is within chance (p = {chance:.2f}): these rows do not show which model is better."
    worse: list[dict[str, Any]] = [
        {"label": id_, "holder_f1": before.f1, "candidate_f1": candidate.labels[id_].f1, "support": before.support}
        for id_, before in (other.labels if other else {}).items()
        if candidate.labels[id_].f1 < before.f1 - ROUNDING
    ]
    worse.sort(key=lambda label: label["candidate_f1"] - label["holder_f1"])
    if origin and worse:
        log.warning(
            "Version %s is worse than the model that it started from on %s. Train with more examples of those.",
            settings.version,
            listing(label["label"] for label in worse),
        )
    return PromoteResult(
        name=settings.name,
        version=settings.version,
        alias=settings.alias,
        promoted=promoted,
        reason=reason,
        metric=metric,
        documents=candidate.documents,
        candidate=ours,
        holder=theirs if holder_version else None,
        holder_version=holder_version,
        origin_model=origin.model["name"] if origin else None,
        origin=theirs if origin else None,
        p_value=chance,
        within_chance=None if chance is None else chance > SIGNIFICANCE,
        worse_labels=worse,
        never_chosen=candidate.never_chosen,
        trained_on=candidate.trained_on,
    )


def run_rollback(settings: RollbackSettings) -> RollbackResult:
    """Give an alias back to the latest of its earlier holders that still exists."""
    name = settings.name
    alias = settings.alias
    with mlflow_client() as client:
        holder = holder_of(client, name, alias)
        before = past_holders(client, name, alias)
        while before and (before[-1] == holder or find_version(client, name, before[-1]) is None):
            before.pop()
        if holder is None or not before:
            raise InputError(
                f"{name}@{alias} has no previous holder to go back to. Give it to a version with `tars promote`."
            )
        move_alias(client, name, alias, before[-1], before[:-1])
        _record(client, name, holder, alias, "rolled_back", {"restored": before[-1], "time": _now()})
    return RollbackResult(name=name, alias=alias, version=before[-1], previous_version=holder)


def _record(client: Any, name: str, version: int, alias: str, decision: str, details: dict[str, Any]) -> None:
    client.set_model_version_tag(name, str(version), f"tars.decision.{alias}", decision)
    client.set_model_version_tag(name, str(version), f"tars.{decision}.{alias}", json.dumps(details))


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
