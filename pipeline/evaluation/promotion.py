"""`tars promote` and `tars rollback`."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any

from pipeline.evaluation.exam import EvaluateResult, Exam
from pipeline.settings.evaluation import PromoteSettings, RollbackSettings
from pipeline.tracking.promotion_log import log_promotion
from pipeline.tracking.registry import find_version, holder_of, move_alias, past_holders
from pipeline.tracking.store import mlflow_client
from pipeline.training.selection import survey
from tars_model.errors import InputError, TarsError

REFUSED = 3
# Figures are ratios of counts, so anything closer than this is a tie.
ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True)
class PromoteResult:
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
    worse_labels: list[dict[str, Any]]
    run_id: str | None = None

    @property
    def exit_code(self) -> int:
        return 0 if self.promoted else REFUSED


@dataclass(frozen=True, kw_only=True)
class RollbackResult:
    name: str
    alias: str
    version: int
    previous_version: int


def run_promotion(settings: PromoteSettings) -> PromoteResult:
    name, alias, version = settings.name, settings.alias, settings.version
    if re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE):
        raise InputError(f"MLflow reserves the alias {alias!r}. Choose another --alias.")
    exam = Exam(settings)
    with mlflow_client() as client:
        holder = holder_of(client, name, alias)
    # Thresholds that were fitted to one of the two would favour it.
    plain = exam.catalog.uncalibrated()
    scorers = {n: exam.scorer(f"models:/{name}/{n}", settings.attach_report, plain) for n in {version, holder} if n}
    results, pages = {}, {}
    for number, scorer in scorers.items():
        results[number] = exam.sit(scorer, answers := exam.answers(scorer))
        if settings.attach_report:
            pages["report.html" if number == version else "holder-report.html"] = exam.page(scorer, answers)
    result = _judge(settings, results[version], holder, results[holder] if holder else None)

    decision = asdict(result) | {"margin": settings.margin, "floor": settings.floor, "time": _now()}
    del decision["run_id"]
    decision |= {
        "data_fingerprint": survey([(exam.texts, exam.true)])[1],
        "catalog_fingerprint": exam.catalog.fingerprint,
    }
    # A tag holds only so much.
    decision["worse_labels"] = [worse["label"][:100] for worse in result.worse_labels[:5]]
    with mlflow_client() as client:
        decision["run_id"] = run_id = log_promotion(client, decision, pages)
        # MLflow cannot compare and swap, so look again just before moving.
        if holder_of(client, name, alias) != holder:
            raise TarsError(f"{name}@{alias} moved while the models were being compared. Run the command again.")
        if result.promoted and holder != version:
            before = past_holders(client, name, alias)
            move_alias(
                client, name, alias, version, [*before, holder] if holder and before[-1:] != [holder] else before
            )
        _record(client, name, version, alias, "promoted" if result.promoted else "refused", decision)
    return replace(result, run_id=run_id)


def _judge(
    settings: PromoteSettings, candidate: EvaluateResult, holder_version: int | None, holder: EvaluateResult | None
) -> PromoteResult:
    metric = settings.metric or ("micro_f1" if candidate.multi_label else "accuracy")
    ours, theirs = getattr(candidate, metric), getattr(holder, metric, None)
    target = f"{settings.name}@{settings.alias}"
    figures = f"version {settings.version} has {metric} {ours:.4f} on {candidate.documents:,} documents"
    figures += f" and the holder, version {holder_version}, {theirs:.4f}" if holder else f" and {target} had no holder"
    if ours < settings.floor - ROUNDING:
        promoted, reason = False, f"Refused: {figures}; the floor is {settings.floor:g}."
    elif holder_version == settings.version:
        promoted, reason = True, f"Version {settings.version} already holds {target}, with {metric} {ours:.4f}."
    elif theirs is not None and ours < theirs + settings.margin - ROUNDING:
        margin = f"; the margin is {settings.margin:g}" if settings.margin else ""
        promoted, reason = False, f"Refused: {figures}{margin}. {target} has not moved."
    else:
        promoted, reason = True, f"Promoted to {target}: {figures}."
    worse: list[dict[str, Any]] = [
        {"label": id_, "holder_f1": before.f1, "candidate_f1": candidate.labels[id_].f1, "support": before.support}
        for id_, before in (holder.labels if holder else {}).items()
        if candidate.labels[id_].f1 < before.f1 - ROUNDING
    ]
    return PromoteResult(
        name=settings.name,
        version=settings.version,
        alias=settings.alias,
        promoted=promoted,
        reason=reason,
        metric=metric,
        documents=candidate.documents,
        candidate=ours,
        holder=theirs,
        holder_version=holder_version,
        worse_labels=sorted(worse, key=lambda label: label["candidate_f1"] - label["holder_f1"]),
    )


def run_rollback(settings: RollbackSettings) -> RollbackResult:
    name, alias = settings.name, settings.alias
    with mlflow_client() as client:
        holder, before = holder_of(client, name, alias), past_holders(client, name, alias)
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
