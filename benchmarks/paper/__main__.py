"""The experiments of the TARS paper. Stop it at any time: the same command carries on."""

import argparse
import logging
from pathlib import Path

from benchmarks.paper.corpora import TITLES
from benchmarks.paper.experiments import EXPERIMENTS, METHODS
from benchmarks.paper.protocols import PROTOCOLS
from benchmarks.paper.runner import Study
from benchmarks.paper.tables import present
from tars_model import TarsError


def main() -> None:
    arguments = argparse.ArgumentParser("python -m benchmarks.paper", description=__doc__)
    arguments.add_argument("--work", type=Path, required=True, help="Keeps the results. All nodes must share it.")
    arguments.add_argument("--data", type=Path, help="A folder per dataset, in place of the Hub.")
    arguments.add_argument("--setting", default="small", choices=list(PROTOCOLS))
    arguments.add_argument("--experiments", nargs="*", default=list(EXPERIMENTS), choices=list(EXPERIMENTS))
    arguments.add_argument("--methods", nargs="+", default=list(METHODS), choices=list(METHODS))
    arguments.add_argument("--sources", nargs="+", default=list(TITLES), choices=list(TITLES))
    arguments.add_argument("--shots", nargs="+", type=int, help="Only these values of k, and stages of retention.")
    arguments.add_argument("--workers", type=int, help="Models at a time. By default one for each GPU, or core.")
    arguments.add_argument("--threads", type=int, default=1, help="Cores for each model.")
    arguments.add_argument("--bfloat16", action="store_true", help="Train in mixed precision on a CPU that has it.")
    given = arguments.parse_args()
    logging.getLogger("tars").addHandler(logging.StreamHandler())
    logging.getLogger("tars").setLevel(logging.INFO)
    try:
        study = Study(given.work, PROTOCOLS[given.setting], given.data, given.bfloat16)
        chosen = [cell for cell in study.cells if cell.experiment in given.experiments and cell.method in given.methods]
        chosen = [cell for cell in chosen if cell.source in given.sources and cell.step in (given.shots or [cell.step])]
        study.run(chosen, given.workers, given.threads)
    except TarsError as error:
        raise SystemExit(str(error)) from None
    present(study)


if __name__ == "__main__":
    main()
