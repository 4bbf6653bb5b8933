"""What Ray costs: steady state against the bare classifier, and start-up against an empty Ray Data job."""

import statistics
import subprocess
import sys
import tempfile

from benchmarks.common import load_test, parser, print_table, tars, timed
from tars_model import Classifier
from tars_model.engines.runtime import usable_cores

EMPTY_JOB = """
import sys, pipeline
class Empty:
    def __init__(self):
        import torch, transformers
    def __call__(self, batch):
        return batch
with pipeline.ray_session():
    import ray.data
    actors = int(sys.argv[1])
    pool = ray.data.ActorPoolStrategy(size=actors)
    ray.data.from_items(list(range(4 * actors))).map_batches(Empty, compute=pool, num_cpus=1).take_all()
"""


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--documents", type=int, default=2000)
    given = arguments.parse_args()
    table, catalog = load_test(given.data, "agnews", given.documents)
    classifier = Classifier.load(device="cpu")
    cores = usable_cores()
    folder = given.data / "agnews"
    classifier.score(table["text"][:8], catalog)

    with tempfile.TemporaryDirectory() as output:
        score = ["score", folder / "test.parquet", "--labels", folder / "labels.csv", "--output", output]
        score += ["--overwrite", "--runner", "ray", "--device", "cpu", "--limit"]
        # The bare classifier runs before and after, so that a drift in the machine's speed cancels out.
        half = len(table) // 2
        before = timed(classifier.score, table["text"][:half], catalog)[0]
        through_ray = tars(*score, len(table))["documents_per_second"]
        bare = len(table) / (before + timed(classifier.score, table["text"][half:], catalog)[0])
        empty_job = [sys.executable, "-c", EMPTY_JOB, str(cores)]
        starts = [
            (timed(tars, *score, 4 * cores)[0], timed(subprocess.run, empty_job, check=True)[0]) for _ in range(3)
        ]
    ours, empty = (statistics.median(times) for times in zip(*starts, strict=True))
    print_table(
        ["Measure", "tars score", "Baseline", "Ratio"],
        [
            ["documents a second", f"{through_ray:.1f}", f"{bare:.1f} (bare classifier)", f"{through_ray / bare:.0%}"],
            [f"seconds for {4 * cores} documents", f"{ours:.1f}", f"{empty:.1f} (empty job)", f"{ours / empty:.2f}×"],
        ],
    )


if __name__ == "__main__":
    main()
