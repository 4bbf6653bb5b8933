"""Trains what is still missing as Ray tasks, keeps each result, and logs it to MLflow."""

import json
import logging
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.paper.experiments import EXPERIMENTS, Cell, History, Test
from benchmarks.paper.protocols import Protocol
from pipeline import ray_session
from pipeline.runners.pools import cluster_limits, live_nodes, totals
from pipeline.storage.path import StoragePath
from pipeline.tracking.store import experiment_id, mlflow_client
from tars_model import InputError

log = logging.getLogger("tars")


class Study:
    """A work folder: a result for each finished model, and the models that unfinished ones start from."""

    def __init__(self, work: Path, protocol: Protocol, data: Path | None, bfloat16: bool = False) -> None:
        self.work = work.absolute()
        self.protocol = protocol
        self.bfloat16 = bfloat16
        self.data = data and data.absolute()
        self.cells = [cell for experiment in EXPERIMENTS.values() for cell in experiment(protocol)]
        self.tests: dict[History, dict[Test, None]] = {}
        for cell in self.cells:
            for history in _lineage(cell.history):
                self.tests.setdefault(history, {})
            self.tests[cell.history][cell.test] = None
        self._claim()

    def _claim(self) -> None:
        (self.work / "results").mkdir(parents=True, exist_ok=True)
        self.settings = asdict(self.protocol) | {"from_hub": self.data is None, "bfloat16": self.bfloat16}
        record = StoragePath.of(self.work / "settings.json")
        settings = json.loads(json.dumps(self.settings))
        if (claimed := record.read_json()) is None:
            record.write_json(settings)
        elif claimed != settings:
            raise InputError(f"{self.work} holds results of other settings ({record}). Give another --work folder.")

    def _file(self, history: History) -> StoragePath:
        return StoragePath.of(self.work / "results" / f"{history.name}.json")

    def _model(self, history: History) -> Path:
        return self.work / "models" / history.name

    def result(self, history: History) -> dict[str, Any] | None:
        return self._file(history).read_json()

    def _awaited(self, history: History) -> bool:
        return any(other.parent == history and not self._file(other).exists() for other in self.tests)

    def missing(self, cells: Iterable[Cell]) -> list[History]:
        """Parents first. A finished parent is trained again only if its model has gone."""
        needed: dict[History, None] = {}

        def need(history: History) -> None:
            if (parent := history.parent) and not (self._file(parent).exists() and self._model(parent).exists()):
                need(parent)
            needed[history] = None

        for cell in cells:
            if not self._file(cell.history).exists():
                need(cell.history)
        return list(needed)

    def run(self, cells: Sequence[Cell], workers: int | None = None, threads: int = 1) -> int:
        """Gives how many models it trained."""
        for history in self.tests:
            self._track(history)
        waiting = (missing := self.missing(cells))
        total = len(missing)
        if not waiting:
            return 0
        with ray_session():
            import ray

            limits = cluster_limits() or totals(live_nodes())
            running = dict[Any, History]()
            workers = workers or max(1, int(limits["GPU"] or limits["CPU"] // threads))
            task = ray.remote(_learn).options(num_cpus=threads, num_gpus=min(1, limits["GPU"]))
            while waiting or running:
                unfinished = {*waiting, *running.values()}
                ready = [history for history in waiting if history.parent not in unfinished]
                for history in ready[: workers - len(running)]:
                    waiting.remove(history)
                    running[task.remote(self._job(history, threads))] = history
                [done], _ = ray.wait(list(running))
                self._finish(history := running.pop(done), ray.get(done))
                log.info("%s of %s: %s", total - len(waiting) - len(running), total, history.name)
        return total

    def _job(self, history: History, threads: int) -> dict[str, Any]:
        return {
            "history": history,
            "tests": list(self.tests[history]),
            "protocol": self.protocol,
            "data": self.data,
            "start": history.parent and self._model(history.parent),
            "keep": self._model(history) if self._awaited(history) else None,
            "threads": threads,
            "bfloat16": self.bfloat16,
        }

    def _finish(self, history: History, result: dict[str, Any]) -> None:
        if not self._file(history).exists():
            self._file(history).write_json(result)
            self._track(history)
        if history.parent and not self._awaited(history.parent):
            shutil.rmtree(self._model(history.parent), ignore_errors=True)

    def _track(self, history: History) -> None:
        """Apart from keeping the result, so that a store that is down loses no training."""
        result = self.result(history)
        if result is None or "run_id" in result:
            return
        with mlflow_client() as client:
            from mlflow.entities import Metric, Param

            run = client.create_run(experiment_id(client, "tars-paper"), run_name=history.name).info
            settings = self.settings | result["recipe"] | {"architecture": history.architecture}
            figures = {
                f"accuracy.{test['dataset']}.{test['rows'] or 'all'}": test["accuracy"] for test in result["tests"]
            }
            figures["cpu_seconds"] = result["cpu_seconds"]
            metrics = [Metric(name, value, run.start_time, 0) for name, value in figures.items()]
            client.log_batch(run.run_id, metrics, [Param(name, str(value)) for name, value in settings.items()])
            client.set_terminated(run.run_id)
        self._file(history).write_json(result | {"run_id": run.run_id})


def _lineage(history: History) -> list[History]:
    return [*(_lineage(history.parent) if history.parent else []), history]


def _learn(job: dict[str, Any]) -> dict[str, Any]:
    from benchmarks.paper.learning import Job, learn  # only the workers import torch

    return learn(Job(**job))
