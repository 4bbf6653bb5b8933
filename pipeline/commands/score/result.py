"""Summarise what a scoring run did."""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pipeline.output.folder import OutputFolder
from pipeline.output.parts import Tally
from pipeline.planning.plan import Plan
from pipeline.results import Result
from pipeline.runners.scoring.work import WorkDone
from pipeline.storage.path import StoragePath
from tars_model import Catalog

if TYPE_CHECKING:
    import pandas as pd


class _FolderName(str):
    """A folder's name as it is shown. It also carries the store's keys and options, for reading the folder again."""

    folder: StoragePath


@dataclass(frozen=True, kw_only=True)
class ScoreResult(Result):
    """The result of `tars score`: counts for the whole output, and this run's share of the work."""

    output: str
    # The next five fields count the whole output. `scored` and `pairs` count only this run's work.
    documents: int
    labels: dict[str, int]
    never_chosen: list[str]
    unlabelled: int
    statuses: dict[str, int]
    scored: int
    pairs: int
    # How many of those a cascade's static stage passed on to its encoder. It is None for other models.
    passed_on: int | None = None
    seconds: float
    # The sum of the workers' rates. Each is timed from the start of its first unit to the end of the run.
    documents_per_second: float
    workers: list[dict[str, Any]]
    model: dict[str, Any]
    # Inputs that are gone while their rows stay, and how many of those rows are from an earlier model or catalog.
    missing_files: list[str]
    outdated: int
    # What is wrong with each input that was skipped.
    bad_files: dict[str, str]
    # By its name, the version of each Delta table, Iceberg table or Hub dataset that was read.
    snapshots: dict[str, int | str | None] = field(default_factory=dict)

    def to_pandas(self) -> pd.DataFrame:
        """Read all rows of the output."""
        import pyarrow.parquet as pq

        folder = self.output.folder if isinstance(self.output, _FolderName) else StoragePath.of(self.output)
        parts = [entry.location.path for _, entry in sorted(OutputFolder(folder).parts().items())]
        return pq.ParquetDataset(parts, folder.filesystem, partitioning=None).read().to_pandas()

    @classmethod
    def of(cls, output: StoragePath, plan: Plan, whole: Tally, work: WorkDone, began: float) -> ScoreResult:
        """Return the result for a plan, the tally of the `whole` output, and the work that this run did."""
        problems = plan.bad_files | {plan.records[number].name: problem for number, problem in work.unreadable.items()}
        counts = {label["id"]: 0 for label in plan.manifest.catalog} | dict(whole.labels)
        catalog = Catalog.from_records(plan.manifest.catalog)
        chosen = set(catalog.with_ancestors(catalog.positions[id_] for id_ in catalog.ids if counts[id_]))
        name = _FolderName(output)
        name.folder = output
        tables = Counter(snapshot.table for snapshot in plan.manifest.snapshots)
        return cls(
            output=name,
            documents=whole.documents,
            labels=dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))),
            never_chosen=[id_ for position, id_ in enumerate(catalog.ids) if position not in chosen],
            unlabelled=whole.unlabelled,
            statuses=dict(whole.statuses.most_common()),
            scored=work.tally.documents,
            pairs=work.tally.pairs,
            passed_on=work.tally.passed_on if plan.manifest.model.kind == "cascade" else None,
            seconds=round(time.monotonic() - began, 3),
            documents_per_second=work.rate,
            workers=[
                {"node": node, "gpus": list(gpus), "documents": documents}
                for (_, node, gpus), documents in work.by_worker.items()
            ],
            model=plan.manifest.model.model_dump(exclude_none=True, exclude={"cache_entry"}),
            missing_files=plan.missing_files,
            outdated=sum(unit.rows for unit in plan.stranded),
            bad_files={name: str(problem) for name, problem in sorted(problems.items())},
            snapshots={
                each.table if tables[each.table] == 1 else each.reference: each.version
                for each in plan.manifest.snapshots
            },
        )
