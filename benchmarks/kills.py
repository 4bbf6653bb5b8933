"""Seeded random kills of actors, nodes and the driver, on a Ray cluster of three nodes on this machine."""

import os
import random
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.common import tars_command
from benchmarks.random_models import save_random_model
from benchmarks.services import own_process_named, wait_for
from pipeline.output.folder import OutputFolder
from pipeline.storage.path import StoragePath
from tars_model import Classifier

VICTIMS = ("actor", "node", "driver")
WORDS = [f"w{number}" for number in range(100)]
LABELS = WORDS[:12]
FILES = 3
FILE_ROWS = 2500
KILLS_PER_ROUND = 6
SMALL_SHAPE: dict[str, Any] = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 64,
    "initializer_range": 0.3,
}
TOLERANCE = 1e-5


@dataclass
class Trial:
    cluster: Any
    folder: StoragePath
    model: Path
    # Each document's scores from a single unbroken process, best first.
    expected: np.ndarray

    @classmethod
    def prepare(cls, cluster: Any, folder: StoragePath, model: Path) -> "Trial":
        generator = np.random.default_rng(0)
        texts = [" ".join(generator.choice(WORDS, generator.integers(3, 30))) for _ in range(FILES * FILE_ROWS)]
        table = pa.table({"id": np.arange(len(texts)), "text": texts})
        (corpus := folder / "corpus").make()
        for file in range(FILES):
            rows = table.slice(file * FILE_ROWS, FILE_ROWS)
            pq.write_table(rows, f"{corpus.path}/{file}.parquet", 1000, filesystem=corpus.filesystem)
        return cls(cluster, folder, model, -np.sort(-np.asarray(Classifier.load(model).score(texts, LABELS))))

    def play_until(self, wanted: int, earlier_model: Path) -> tuple[int, Counter[str], float]:
        """Gives the rounds, their kills, and the largest error. Every other round replaces another model's scores."""
        rounds = 0
        kills = Counter[str]()
        errors = []
        while kills.total() < wanted:
            victims = random.Random(rounds).choices(VICTIMS, k=KILLS_PER_ROUND)
            hits, error = self.play(rounds, victims, earlier_model if rounds % 2 else None)
            rounds += 1
            kills.update(hits)
            errors.append(error)
        return rounds, kills, max(errors)

    def play(self, seed: int, victims: Sequence[str], earlier_model: Path | None = None) -> tuple[Counter[str], float]:
        """One run to `_SUCCESS`. Gives the kills that hit it, and the largest error in a score."""
        chance = random.Random(seed)
        kills = Counter[str]()
        output = OutputFolder(self.folder / f"out-{seed}")
        with tempfile.TemporaryFile("w+") as errors:
            if earlier_model:
                self._finish(self._start(output, earlier_model, errors), errors)
            driver = self._start(output, self.model, errors)
            try:
                for victim in victims:
                    _wait_for_a_part(output, driver)
                    time.sleep(chance.uniform(0, 0.2))
                    if driver.poll() is not None or output.success.exists():
                        break
                    kills[victim] += self._kill(victim, driver, chance)
                    if victim == "driver":
                        driver = self._start(output, self.model, errors)
                self._finish(driver, errors)
            finally:
                driver.kill()
        return kills, self._check(output)

    def _start(self, output: OutputFolder, model: Path, errors: Any) -> subprocess.Popen[bytes]:
        flags = ["--labels", ",".join(LABELS), "--model", model, "--output", output.path.uri]
        command = tars_command("score", (self.folder / "corpus").uri, *flags, "--on-change", "rescore", "--no-track")
        variables = os.environ | {"RAY_ADDRESS": self.cluster.address}
        return subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=errors)

    def _finish(self, driver: subprocess.Popen[bytes], errors: Any) -> None:
        if driver.wait(300):
            errors.seek(0)
            raise SystemExit(f"A run failed: {errors.read()}")

    def _kill(self, victim: str, driver: subprocess.Popen[bytes], chance: random.Random) -> bool:
        if victim == "driver":
            driver.kill()
            driver.wait()
        elif victim == "node":
            nodes = sorted(self.cluster.worker_nodes, key=lambda node: node.node_manager_port)
            self.cluster.remove_node(chance.choice(nodes), allow_graceful=False)
            self.cluster.add_node(num_cpus=1, wait=False)
        else:
            with suppress(psutil.NoSuchProcess):
                if actor := own_process_named("ray::MapWorker(MapBatches(UnitScorer))"):
                    actor.kill()
                    return True
            return False
        return True

    def _check(self, output: OutputFolder) -> float:
        table = pq.read_table(output.path.path, filesystem=output.path.filesystem).sort_by("id")
        if not output.success.exists() or table["id"].to_pylist() != list(range(len(self.expected))):
            raise SystemExit(f"{output.path} does not hold every id once.")
        scores = pc.struct_field(pc.list_flatten(table["scores"]), "score").to_numpy()
        if not (error := float(np.abs(scores - self.expected.ravel()).max())) <= TOLERANCE:
            raise SystemExit(f"{output.path} has a score that is off by {error}.")
        return error


def _wait_for_a_part(output: OutputFolder, driver: subprocess.Popen[bytes]) -> None:
    before = set(output.parts().values())
    wait_for(lambda: set(output.parts().values()) - before or driver.poll() is not None, pause=0.2)


def small_model(folder: Path, seed: int = 0) -> Path:
    return save_random_model(folder, "bert", WORDS, max_length=64, seed=seed, **SMALL_SHAPE)
