"""Kills processes, and refuses storage requests, and checks that nothing is lost, repeated or stale."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path

from benchmarks.common import print_table
from benchmarks.kills import VICTIMS, Trial, small_model
from benchmarks.refusals import SCENARIOS, Sweep
from benchmarks.services import local_cluster
from benchmarks.stores import STORES, proxy_for
from pipeline.environment import environment
from pipeline.storage.path import StoragePath


def measure_kills(storages: list[str], kills: int, scratch: Path) -> Iterator[list[object]]:
    for name in storages:
        with ExitStack() as stack:
            folder = (
                StoragePath.of(scratch) if name == "local" else stack.enter_context(STORES[name]()).location("kills")
            )
            cluster = stack.enter_context(local_cluster(nodes=1, cpus=0))
            for _ in range(2):
                cluster.add_node(num_cpus=1)
            trial = Trial.prepare(cluster, folder, small_model(scratch / "model"))
            rounds, hits, error = trial.play_until(kills, small_model(scratch / "earlier", seed=1))
            yield [name, rounds, *(hits[victim] for victim in VICTIMS), f"{error:.0e}"]


def measure_refusals(storages: list[str], scenarios: list[str], scratch: Path, work: Path) -> Iterator[list[object]]:
    for name, scenario in product(storages, scenarios):
        with STORES[name]() as store, proxy_for(store) as proxy, ExitStack() as ray_running:
            ray_running.enter_context(_one_node())
            sweep = Sweep.prepare(SCENARIOS[scenario], store, proxy, scratch / name / scenario)
            if not sweep.scenario.needs_ray:
                ray_running.close()
            once = _exit_codes(sweep, False, work / f"{name}-{scenario}-once.txt")
            lasting = _exit_codes(sweep, True, work / f"{name}-{scenario}-lasting.txt")
        yield [name, scenario, len(sweep.requests), once.count(0), lasting.count(0)]


@contextmanager
def _one_node() -> Iterator[None]:
    import ray

    with local_cluster(nodes=1) as cluster, ray.init(address=cluster.address, log_to_driver=False):
        yield


def _exit_codes(sweep: Sweep, lastingly: bool, record: Path) -> list[int]:
    """`record` gets a line for each refusal that passed its checks, and those are not tried again."""
    record.touch()
    with record.open("a", buffering=1) as lines:
        for number in range(len(record.read_text().splitlines()), len(sweep.requests)):
            print(sweep.refuse(number, lastingly), sweep.requests[number], file=lines)
    return [int(line.split()[0]) for line in record.read_text().splitlines()]


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--only", choices=["kills", "refusals"])
    arguments.add_argument("--storages", nargs="+", default=["local", *STORES], choices=["local", *STORES])
    arguments.add_argument("--kills", type=int, default=67, help="At least this many on each storage.")
    arguments.add_argument("--scenarios", nargs="+", default=list(SCENARIOS), choices=list(SCENARIOS))
    arguments.add_argument("--work", type=Path, help="A folder for the refusals' outcomes, from which a rerun goes on.")
    given = arguments.parse_args()
    with tempfile.TemporaryDirectory() as scratch, environment({"TARS_HOME": scratch}):
        if given.only != "refusals":
            headings = ["Storage", "Rounds", "Actors killed", "Nodes", "Drivers", "Largest score error"]
            print_table(headings, measure_kills(given.storages, given.kills, Path(scratch)))
        if given.only != "kills":
            stores = [name for name in given.storages if name in STORES]
            headings = ["Storage", "Scenario", "Requests", "Exit 0, refused once", "Exit 0, refused lastingly"]
            work = (given.work or Path(scratch)).absolute()
            work.mkdir(parents=True, exist_ok=True)
            print_table(headings, measure_refusals(stores, given.scenarios, Path(scratch), work))


if __name__ == "__main__":
    main()
