"""Which models the experiments need. A model is known by its history, so one that several share is trained once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from benchmarks.paper.protocols import Protocol

# Each method's architecture, and whether it is trained on the source task first.
METHODS = {"BERT": ("softmax", False), "BERT ft": ("softmax", True), "TARS": ("pair", True), "Dual": ("dual", True)}
IN_DOMAIN = [
    ("yelp_full", "amazon_full"),
    ("amazon_full", "yelp_full"),
    ("dbpedia14", "agnews"),
    ("agnews", "dbpedia14"),
    ("trec6", "trec50"),
]
CROSS_DOMAIN = [("dbpedia14", "trec6"), ("amazon_full", "agnews")]
NEW_CLASS = "animal"
NEW_CLASS_ROWS = 1000
RETENTION_ORDER = ["amazon_full", "yelp_full", "dbpedia14", "agnews", "trec6"]


@dataclass(frozen=True)
class Stage:
    """A spell of training: on `shots` examples a class, or else on `rows` rows."""

    dataset: str
    shots: int | None = None
    rows: int | None = None
    # The name of a label that is withheld.
    without: str | None = None
    # A second turn on a dataset gets the next rows.
    turn: int = 0

    def __str__(self) -> str:
        amount = f"k{self.shots}" if self.shots else str(self.rows or "all")
        return f"{self.dataset}-{amount}" + (f"-no-{self.without}" if self.without else "")


@dataclass(frozen=True)
class History:
    architecture: str
    seed: int
    stages: tuple[Stage, ...]

    @property
    def name(self) -> str:
        return "+".join([f"{self.architecture}-seed{self.seed}", *map(str, self.stages)])

    @property
    def parent(self) -> History | None:
        return replace(self, stages=self.stages[:-1]) if len(self.stages) > 1 else None


class Test(NamedTuple):
    dataset: str
    rows: int | None


class Cell(NamedTuple):
    """One figure of one experiment. `step` is k, or in retention the number of stages so far."""

    experiment: str
    source: str
    method: str
    step: int
    history: History
    test: Test


def transfer(protocol: Protocol) -> Iterator[Cell]:
    for source, target in IN_DOMAIN + CROSS_DOMAIN:
        is_trec = source == "trec6"
        stage = Stage(source, rows=protocol.trec_source_rows if is_trec else protocol.source_rows)
        seeds = protocol.trec_seeds if is_trec else protocol.seeds
        yield from _few_shot("transfer", stage, Test(target, protocol.test_rows), protocol.shots, seeds)


def new_class(protocol: Protocol) -> Iterator[Cell]:
    stage = Stage("dbpedia14", rows=NEW_CLASS_ROWS, without=NEW_CLASS)
    test = Test("dbpedia14", protocol.test_rows)
    return _few_shot("new-class", stage, test, protocol.new_class_shots, protocol.seeds)


def _few_shot(experiment: str, source: Stage, test: Test, shots: tuple[int, ...], seeds: int) -> Iterator[Cell]:
    for seed in range(seeds):
        for method, (architecture, uses_source) in METHODS.items():
            for k in shots:
                if k or architecture != "softmax":  # a new softmax head can only guess
                    stages = (source,) * uses_source + (Stage(test.dataset, shots=k),) * bool(k)
                    yield Cell(experiment, source.dataset, method, k, History(architecture, seed, stages), test)


def retention(protocol: Protocol) -> Iterator[Cell]:
    """Without the baselines: a softmax head serves one task."""
    stages = tuple(Stage(name, rows=protocol.retention_rows, turn=turn) for turn in (0, 1) for name in RETENTION_ORDER)
    for seed in range(protocol.seeds):
        for method in ("TARS", "Dual"):
            for step, stage in enumerate(stages, 1):
                history = History(METHODS[method][0], seed, stages[:step])
                for name in RETENTION_ORDER:
                    test = Test(name, protocol.retention_test_rows)
                    yield Cell("retention", stage.dataset, method, step, history, test)


EXPERIMENTS = {"transfer": transfer, "new-class": new_class, "retention": retention}
