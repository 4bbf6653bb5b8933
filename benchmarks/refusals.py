"""Refuse one of a command's storage requests, or all from that one on, while it replaces an earlier result."""

from __future__ import annotations

import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.kills import SMALL_SHAPE, WORDS, small_model
from benchmarks.proxy import Fault
from benchmarks.random_models import save_random_dual
from benchmarks.services import tars_in_process
from benchmarks.stores import ProxiedStore, Store
from pipeline.environment import environment
from pipeline.models.copies import files_in, whole_copy
from pipeline.models.folder import ModelFolder
from pipeline.storage.path import StoragePath
from pipeline.tracking.store import mlflow_client
from tars_model.checkpoints.card import ModelCard
from tars_model.fingerprints import fingerprint_json

ROOT = "sweep"
LABELS = ",".join(WORDS[:3])
# No renewal falls within a run, so that its requests can be counted. The next run waits out a lease that was left.
LONG_LEASE = {"TARS_LEASE_SECONDS": "3000"}
BRIEF_LEASE = {"TARS_LEASE_SECONDS": "1"}


class Broken(Exception):
    """A promise did not hold."""


def require(condition: object, promise: str) -> None:
    """Raise `Broken` unless a promise holds."""
    if not condition:
        raise Broken(promise)


def rows(count: int, seed: int) -> bytes:
    """Return a Parquet file of random labelled rows."""
    generator = np.random.default_rng(seed)
    texts = [" ".join(generator.choice(WORDS, 8)) for _ in range(count)]
    labels = [WORDS[row % 3] for row in range(count)]
    table = pa.table({"id": [f"{seed}-{row}" for row in range(count)], "text": texts, "label": labels})
    pq.write_table(table, sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


class Scenario(ABC):
    """A command that replaces a result. The command goes through the proxy, and the checks straight to the store."""

    # Whether its command starts workers each time.
    needs_ray = True

    def __init__(self, store: Store, proxy: ProxiedStore, scratch: Path) -> None:
        self.root = store.location(ROOT)
        self.proxy = proxy
        self.scratch = scratch
        self.local = scratch / "local"
        self.local.mkdir(parents=True)

    def uri(self, name: str) -> str:
        """Return the URI by which the command reaches a name, through the proxy."""
        return self.proxy.uri(f"{ROOT}/{name}")

    def run(self, *arguments: object) -> dict[str, Any]:
        """Run a command that must succeed, and return its JSON."""
        code, result = tars_in_process(*arguments)
        require(code == 0, f"the command succeeds, but it gave {result}")
        return result

    @abstractmethod
    def make_old_result(self) -> None: ...

    @property
    @abstractmethod
    def command(self) -> list[object]: ...

    @abstractmethod
    def result(self) -> object:
        """Return what a reader would find."""

    def check_failed(self, old: Any, new: Any) -> None:
        """Check what a run that failed has left."""
        require(self.result() in (old, new), "the old result or the new one is there whole")

    def check_succeeded(self, printed: dict[str, Any], new: Any) -> None:
        """Check what a run that succeeded has left."""
        require(self.result() == new, "exit code 0 means that the new result is there")


class Scoring(Scenario):
    """A night on which one input has been replaced and another has gone."""

    def make_old_result(self) -> None:
        small_model(self.scratch / "model")
        for seed, name in enumerate(["kept", "replaced", "gone"]):
            (self.root / f"corpus/{name}.parquet").write(rows(1, seed))
        self.run(*self.command)
        (self.root / "corpus/replaced.parquet").write(rows(2, seed=9))
        (self.root / "corpus/gone.parquet").delete()

    @property
    def command(self) -> list[object]:
        flags = ["--labels", LABELS, "--model", self.scratch / "model", "--prune", "--no-track"]
        return ["score", self.uri("corpus"), "--output", self.uri("out"), *flags]

    def result(self) -> tuple[bool, list[str]]:
        files = {entry.location.name: entry.location for entry in (self.root / "out").entries()}
        parts = [pq.read_table(pa.BufferReader(files[name].read())) for name in files if name.startswith("part-")]
        found = [f"{row['id']} {row['label']} {row['score']:.4f}" for part in parts for row in part.to_pylist()]
        return "_SUCCESS" in files, sorted(found)

    def check_failed(self, old: Any, new: Any) -> None:
        """Check the rows. Parts are replaced one by one, so a result counts as there only with `_SUCCESS`."""
        has_success, found = self.result()
        require(not has_success or found in (old[1], new[1]), "_SUCCESS means the old rows or the new")
        require(len(set(found)) == len(found), "no row is there twice")
        require(set(old[1]) & set(new[1]) <= set(found) <= {*old[1], *new[1]}, "no row is lost or wrong")


class Modelling(Scenario):
    """The base of the scenarios whose command replaces a model."""

    @property
    def output(self) -> StoragePath:
        return self.root / "model"

    @property
    def flags(self) -> list[object]:
        return ["--labels", LABELS, "--epochs", 1, "--overwrite", "--no-attach-report", "--register", self.name]

    @property
    def name(self) -> str:
        return f"{self.root.scheme}-{type(self).__name__}"

    def result(self) -> str:
        files = files_in(whole_copy(self.output))
        record = json.loads(files.pop("training.json").location.read())
        return fingerprint_json([record["fingerprint"], {name: files[name].location.read().hex() for name in files}])

    def check_succeeded(self, printed: dict[str, Any], new: Any) -> None:
        super().check_succeeded(printed, new)
        require(whole_copy(self.output) == self.output, "the files are in their final places")
        with mlflow_client() as client:
            versions = client.search_model_versions(f"run_id = '{printed['run_id']}'")
        require([int(version.version) for version in versions] == [printed["version"]], "it is registered once")

    def install_old_model(self) -> None:
        """Install the base model as the old one, since it has files that the new one lacks."""
        base = save_random_dual(self.scratch / "base", WORDS, max_length=64, **SMALL_SHAPE)
        old = shutil.copytree(base, self.scratch / "old")
        ModelCard(kind="dual").save(old)
        ModelFolder(self.output).install(old, {"fingerprint": "old"})

    def train_beforehand(self) -> None:
        """Train once, which touches no store here. The run then fails to save, and keeps its checkpoint."""
        with self.proxy.suffering(Fault(pattern="^P.*_incoming")):
            require(tars_in_process(*self.command)[0], "a model that cannot be uploaded is a failure")
        for started in self.local.rglob("run.json"):
            started.unlink()  # so that each try is a new MLflow run


class Finetuning(Modelling):
    """The data and the model are in the store."""

    needs_ray = False

    def make_old_result(self) -> None:
        self.install_old_model()
        (self.root / "train.parquet").write(rows(12, seed=0))
        self.train_beforehand()

    @property
    def command(self) -> list[object]:
        places = ["--model", self.scratch / "base", "--storage", self.local, "--output", self.uri("model")]
        return ["finetune", self.uri("train.parquet"), *places, *self.flags]


class Distilling(Modelling):
    """The corpus and the student are in the store."""

    needs_ray = False

    def make_old_result(self) -> None:
        self.install_old_model()
        small_model(self.scratch / "teacher")
        (self.root / "corpus.parquet").write(rows(20, seed=0))
        self.train_beforehand()

    @property
    def command(self) -> list[object]:
        models = ["--teacher", self.scratch / "teacher", "--student", self.scratch / "base"]
        places = ["--storage", self.local, "--output", self.uri("model")]
        return ["distill", self.uri("corpus.parquet"), *models, *places, *self.flags]


class Checkpointing(Modelling):
    """The checkpoints are in the store, and each try trains."""

    @property
    def output(self) -> StoragePath:
        return StoragePath.of(self.local / "model")

    def make_old_result(self) -> None:
        self.install_old_model()
        (self.scratch / "train.parquet").write_bytes(rows(12, seed=0))

    @property
    def command(self) -> list[object]:
        places = ["--model", self.scratch / "base", "--storage", self.uri("storage"), "--output", self.output]
        steps = ["--batch-size", 6, "--checkpoint-steps", 1]
        return ["finetune", self.scratch / "train.parquet", *places, *steps, *self.flags]


SCENARIOS: dict[str, Callable[[Store, ProxiedStore, Path], Scenario]] = {
    "score": Scoring,
    "finetune": Finetuning,
    "distill": Distilling,
    "checkpoints": Checkpointing,
}


@dataclass
class Sweep:
    """A scenario with the store's state before its command, so that each of its requests can be refused in turn."""

    scenario: Scenario
    # What the store holds before the command.
    objects: dict[str, bytes]
    old: object
    new: object = None
    # Those of a run that meets no fault.
    requests: tuple[str, ...] = ()

    @classmethod
    def prepare(
        cls, kind: Callable[[Store, ProxiedStore, Path], Scenario], store: Store, proxy: ProxiedStore, scratch: Path
    ) -> Sweep:
        """Make the old result, and record the requests and the result of a run that meets no fault."""
        scenario = kind(store, proxy, scratch)
        scenario.root.delete_folder()
        scenario.make_old_result()
        shutil.copytree(scenario.local, scratch / "before")
        files = [entry.location for entry in scenario.root.entries(recursive=True) if not entry.is_folder]
        sweep = cls(scenario, {file.path: file.read() for file in files}, scenario.result())
        sweep._reset()
        with environment(LONG_LEASE), proxy.suffering(Fault(count=0)) as requests:
            scenario.run(*scenario.command)
        sweep.new = scenario.result()
        sweep.requests = tuple(requests)
        require(sweep.new != sweep.old, "the command changes the result")
        return sweep

    def refuse(self, number: int, lastingly: bool, pattern: str = "") -> int:
        """Refuse one of the requests that match `pattern`, check that run and the next, and return the exit code."""
        scenario = self.scenario
        self._reset()
        fault = Fault(pattern=pattern, skip=number, count=None if lastingly else 1)
        with environment(LONG_LEASE), scenario.proxy.suffering(fault) as requests:
            code, printed = tars_in_process(*scenario.command)
        try:
            require(len(requests) > number, "the run gets as far as the request")
            if code == 0:
                scenario.check_succeeded(printed, self.new)
            else:
                require("--verbose shows where" not in printed["error"], "the error is explained")
                scenario.check_failed(self.old, self.new)
            with environment(BRIEF_LEASE):
                # --overwrite would train a finished model again.
                again = [word for word in scenario.command if code or word != "--overwrite"]
                scenario.check_succeeded(scenario.run(*again), self.new)
        except Broken as broken:
            refused = "all from" if lastingly else "only"
            raise Broken(f"With {refused} {requests[number:][:1]} refused, not so: {broken}. {printed}") from None
        return code

    def _reset(self) -> None:
        scenario = self.scenario
        scenario.root.delete_folder()
        for path, content in self.objects.items():
            scenario.root.at(path).write(content)
        shutil.rmtree(scenario.local)
        shutil.copytree(scenario.scratch / "before", scenario.local)
