"""Seeded random kills of actors, nodes and the driver, on a Ray cluster of three nodes on this machine."""

import argparse
import os
import random
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.common import print_table, tars_command
from benchmarks.random_models import save_random_model
from benchmarks.services import BUCKET, local_cluster, own_process_named, s3_server, wait_for
from pipeline.environment import environment
from pipeline.output.folder import OutputFolder
from pipeline.storage.place import Place
from tars_model import Classifier

VICTIMS = ("actor", "node", "driver")
WORDS = [f"w{number}" for number in range(100)]
LABELS, FILES, FILE_ROWS = WORDS[:12], 3, 2500
TOLERANCE = 1e-5


@dataclass
class Trial:
    cluster: Any
    folder: Place
    model: Path
    # Each document's scores from a single unbroken process, best first.
    expected: np.ndarray

    @classmethod
    def prepare(cls, cluster: Any, folder: Place, model: Path) -> "Trial":
        generator = np.random.default_rng(0)
        texts = [" ".join(generator.choice(WORDS, generator.integers(3, 30))) for _ in range(FILES * FILE_ROWS)]
        table = pa.table({"id": np.arange(len(texts)), "text": texts})
        (corpus := folder / "corpus").make()
        for file in range(FILES):
            rows = table.slice(file * FILE_ROWS, FILE_ROWS)
            pq.write_table(rows, f"{corpus.path}/{file}.parquet", 1000, filesystem=corpus.filesystem)
        return cls(cluster, folder, model, -np.sort(-np.asarray(Classifier.load(model).score(texts, LABELS))))

    def play(self, seed: int, victims: Sequence[str]) -> tuple[Counter[str], float]:
        """One run from nothing to `_SUCCESS`. Gives the kills that hit it, and the largest error in a score."""
        chance, kills = random.Random(seed), Counter[str]()
        output = OutputFolder(self.folder / f"out-{seed}")
        with tempfile.TemporaryFile("w+") as errors:
            driver = self._start(output, errors)
            try:
                for victim in victims:
                    parts = len(output.parts())
                    wait_for(lambda: len(output.parts()) > parts or driver.poll() is not None)  # noqa: B023
                    time.sleep(chance.uniform(0, 0.3))
                    if driver.poll() is not None or output.success.exists():
                        break
                    kills[victim] += self._kill(victim, driver, chance)
                    if victim == "driver":
                        driver = self._start(output, errors)
                if driver.wait(300):
                    errors.seek(0)
                    raise SystemExit(f"Round {seed} failed: {errors.read()}")
            finally:
                driver.kill()
        return kills, self._check(output)

    def _start(self, output: OutputFolder, errors: Any) -> subprocess.Popen[bytes]:
        flags = ["--labels", ",".join(LABELS), "--model", self.model, "--output", output.path, "--no-track"]
        variables = os.environ | {"RAY_ADDRESS": self.cluster.address}
        command = tars_command("score", self.folder / "corpus", *flags)
        return subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=errors)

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


def small_model(folder: Path) -> Path:
    shape: dict[str, Any] = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "intermediate_size": 64,
    }
    return save_random_model(folder, "bert", WORDS, max_length=64, initializer_range=0.3, **shape)


def measure(rounds: int, storages: list[str], scratch: Path) -> Iterator[list[object]]:
    model = small_model(scratch / "model")
    with s3_server(), local_cluster(nodes=1, cpus=0) as cluster:
        for _ in range(2):
            cluster.add_node(num_cpus=1)
        for name in storages:
            folder = Place.of(scratch if name == "local" else f"s3://{BUCKET}/faults")
            trial, kills, errors = Trial.prepare(cluster, folder, model), Counter[str](), []
            for seed in range(rounds):
                hits, error = trial.play(seed, random.Random(seed).choices(VICTIMS, k=2))
                kills.update(hits)
                errors.append(error)
            yield [name, len(errors), *(kills[victim] for victim in VICTIMS), f"{max(errors):.0e}"]


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--rounds", type=int, default=20)
    arguments.add_argument("--storages", nargs="+", default=["local", "s3"], choices=["local", "s3"])
    given = arguments.parse_args()
    headings = ["Storage", "Rounds with every id once", "Actors killed", "Nodes", "Drivers", "Largest score error"]
    with tempfile.TemporaryDirectory() as scratch, environment({"TARS_HOME": scratch}):
        print_table(headings, measure(given.rounds, given.storages, Path(scratch)))


if __name__ == "__main__":
    main()
