"""Print the rates of scoring, training and adapting. A part that lacks a library, or the time, is skipped."""

import argparse
import os
import signal
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import transformers

from benchmarks.common import print_table
from benchmarks.gpu import adapting, scoring, training
from benchmarks.gpu.workload import FULL, TINY, Workload

# With the imports before it, the command then ends within eight minutes.
MOST_SECONDS = 420
PARTS = {
    "scoring, pair": scoring.pair,
    "scoring, dual": scoring.dual,
    "training, pair": training.pair,
    "training, dual": training.dual,
    "adapting": adapting.adapt,
}


class OutOfTime(BaseException):
    """The benchmark's time is up. This is no `Exception`, so that no retry catches it."""


def _stop(*_: object) -> None:
    raise OutOfTime


def measure(work: Workload, peak: float) -> Iterator[list[str]]:
    """Yield the rows of the table."""
    deadline = time.monotonic() + MOST_SECONDS
    signal.signal(signal.SIGALRM, _stop)
    for name, part in PARTS.items():
        try:
            signal.alarm(max(1, int(deadline - time.monotonic())))
            for row in part(work):
                share = f"{row.flops * row.texts_per_second / peak:.1%}" if row.flops else ""
                error = "" if row.error is None else f"{row.error:.1e}"
                yield [name, row.runner, f"{row.texts_per_second:,.1f}", share, error]
        except ModuleNotFoundError as missing:
            yield [name, f"skipped: {missing.name} is not installed", "", "", ""]
        except OutOfTime:
            yield [name, "skipped: out of time", "", "", ""]
        finally:
            signal.alarm(0)
            torch.cuda.empty_cache()


def main() -> None:
    """Run every part on this machine."""
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument(
        "--device", default="cuda", choices=["cuda", "cpu"], help="cpu only checks it, at a tiny size."
    )
    device = arguments.parse_args().device
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("There is no GPU that torch can use. Try --device cpu.")
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"TARS_HOME": folder, "MLFLOW_TRACKING_URI": "", "MLFLOW_REGISTRY_URI": ""}
        work = Workload(Path(folder), device, FULL if device == "cuda" else TINY)
        peak = work.peak_flops()
        card = torch.cuda.get_device_name() if device == "cuda" else "The CPU"
        print(f"{card} multiplies matrices in {work.dtype} at a peak of {peak / 1e12:,.2f} TFLOP/s.")
        print_table(["Work", "Run by", "Texts/s", "Share of the peak", "Off stock float32 by"], measure(work, peak))


if __name__ == "__main__":
    main()
