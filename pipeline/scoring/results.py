"""What a scoring run did, as it adds up and as the caller gets it."""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pipeline.output.parts import Tally
from pipeline.results import Result

if TYPE_CHECKING:
    from pipeline.scoring.plan import Plan
    from pipeline.scoring.worker import UnitReport

# An actor, its node and its GPUs.
WorkerId = tuple[str, str, tuple[str, ...]]


@dataclass
class Work:
    tally: Tally = field(default_factory=Tally)
    # Files that turned out to be bad once their rows were read.
    unreadable: set[int] = field(default_factory=set)
    by_worker: Counter[WorkerId] = field(default_factory=Counter)
    began: dict[WorkerId, float] = field(default_factory=dict)
    ended: float = 0.0

    def add(self, report: UnitReport) -> None:
        worker, self.ended = (report.actor, report.node, report.gpus), time.monotonic()
        self.tally.add(report.tally)
        self.by_worker[worker] += report.tally.documents
        self.began.setdefault(worker, self.ended - report.seconds)

    @property
    def rate(self) -> float:
        return sum(count / max(1e-6, self.ended - self.began[worker]) for worker, count in self.by_worker.items())


@dataclass(frozen=True, kw_only=True)
class ScoreResult(Result):
    output: str
    # The first five are of the whole output; `scored` and `pairs` are this run's share.
    documents: int
    labels: dict[str, int]
    never_chosen: list[str]
    unlabelled: int
    statuses: dict[str, int]
    scored: int
    pairs: int
    seconds: float
    # Over all workers, each from the start of its first unit to the end of the run's last.
    documents_per_second: float
    workers: list[dict[str, Any]]
    model: dict[str, Any]
    # Inputs that are gone while their rows stay, and how many of those rows are from an earlier model or catalog.
    missing_files: list[str]
    outdated: int
    # What is wrong with each input that was skipped.
    bad_files: dict[str, str]

    @classmethod
    def of(cls, output: object, plan: Plan, whole: Tally, work: Work, began: float) -> ScoreResult:
        inventory = plan.inventory
        counts = {label["id"]: 0 for label in plan.manifest.catalog} | dict(whole.labels)
        return cls(
            output=str(output),
            documents=whole.documents,
            labels=dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))),
            never_chosen=[id_ for id_, count in counts.items() if not count],
            unlabelled=whole.unlabelled,
            statuses=dict(whole.statuses.most_common()),
            scored=work.tally.documents,
            pairs=work.tally.pairs,
            seconds=round(time.monotonic() - began, 3),
            documents_per_second=work.rate,
            workers=[
                {"node": node, "gpus": list(gpus), "documents": documents}
                for (_, node, gpus), documents in work.by_worker.items()
            ],
            model=plan.manifest.model.model_dump(exclude_none=True, exclude={"cache_entry"}),
            missing_files=sorted(inventory.records[number].name for number in inventory.missing),
            outdated=sum(unit.rows for unit in plan.stranded),
            bad_files={name: str(problem) for name, problem in sorted(inventory.bad.items())},
        )
