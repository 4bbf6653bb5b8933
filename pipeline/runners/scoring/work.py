"""Defines what goes to the scoring runner and what comes back, without importing Ray."""

import time
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline.inputs.base import DescribedInput
from pipeline.inputs.columns import Columns, RowSizes
from pipeline.models.scorer import Scorer
from pipeline.output.parts import Tally, part_name
from pipeline.output.reuse import OldOutput
from pipeline.output.units import Unit
from pipeline.output.vectors import VectorStore
from pipeline.planning.plan import Plan
from pipeline.runners.placement import Placement
from pipeline.runners.session import has_cluster
from pipeline.storage.path import StoragePath
from tars_model import EncodedCatalog
from tars_model.engines.runtime import Runtime
from tars_model.tables.base import BadFile


@dataclass(frozen=True, kw_only=True)
class PlannedRun:
    """A plan, with what is known of the files that it reads."""

    plan: Plan
    columns: Columns
    # By number, the files that have work left.
    files: dict[int, DescribedInput]
    row_sizes: dict[int, RowSizes]
    # The counts of the parts that stay as they are.
    kept_tally: Tally
    vectors: VectorStore | None = None


@dataclass(frozen=True, kw_only=True)
class RunLimits:
    """The settings that say where a run is scored, and when it gives up."""

    placement: Placement
    max_failures: int | None
    most_wait_seconds: float


class WorkerId(NamedTuple):
    """A worker, with its node and its GPUs."""

    actor: str
    node: str
    gpus: tuple[str, ...]


class Unreadable(NamedTuple):
    """A file that turned out to be bad when its rows were read."""

    file: int
    problem: BadFile


@dataclass(frozen=True)
class UnitReport:
    """A worker's report on one pack of units."""

    tally: Tally
    seconds: float
    runtime: dict[str, str]
    worker: WorkerId
    # The first few failures, each with its traceback or nothing.
    failures: list[tuple[str, str]]
    # Whether the worker has left float16.
    has_overflowed: bool = False


@dataclass
class WorkDone:
    """The sum of a run's reports."""

    tally: Tally = field(default_factory=Tally)
    # By number, files that turned out to be bad once their rows were read.
    unreadable: dict[int, BadFile] = field(default_factory=dict)
    runtimes: list[dict[str, str]] = field(default_factory=list)
    by_worker: Counter[WorkerId] = field(default_factory=Counter)
    began: dict[WorkerId, float] = field(default_factory=dict)
    ended: float = 0.0

    def add(self, report: UnitReport) -> None:
        """Count one report."""
        self.ended = time.monotonic()
        self.tally.add(report.tally)
        self.by_worker[report.worker] += report.tally.documents
        self.began.setdefault(report.worker, self.ended - report.seconds)

    @property
    def rate(self) -> float:
        """Return the documents scored a second, leaving out each worker's start-up."""
        return sum(count / max(1e-6, self.ended - self.began[worker]) for worker, count in self.by_worker.items())


def prepare_labels(scorer: Scorer) -> EncodedCatalog:
    """Do the work that all workers share, once and before Ray starts, so that its errors come early."""
    scorer.calibration_context.check(scorer.catalog, scorer.catalog_file)
    classifier = scorer.classifier("cpu")
    runs_here_on_cpu = not has_cluster() and Runtime.choose(scorer.device).device == "cpu"
    if not runs_here_on_cpu and scorer.device != "cpu" and scorer.dtype != "int8":
        # The workers may have GPUs, and an ONNX export for the labels alone would take longer than it saves.
        classifier.runtime.engine = "torch"
    encoded = classifier.encode_catalog(scorer.catalog, scorer.template)
    if runs_here_on_cpu:
        classifier.export()
    return encoded


def stored_parts(
    unit: Unit, plan: Plan, output: StoragePath, reusable: Container[str], old: OldOutput | None
) -> list[StoragePath]:
    """Return the parts whose scores a unit may reuse: the one that it replaces, or else another output's."""
    if plan.outdated.get(unit) in reusable:
        return [output / part_name(unit)]
    return old.parts_covering(unit, plan.records[unit.file]) if old else []
