"""Measure how the time of `score` and `export` grows with the number of kept columns.

python -m benchmarks.wide_export
"""

import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import pipeline
from benchmarks.common import print_table
from benchmarks.random_models import save_random_dual

ROWS = 2000
COLUMNS = (200, 2000)
LABELS = ["sport", "food"]
FORMATS = ("parquet", "csv")


def cpu_seconds(model: Path, columns: int) -> dict[str, float]:
    """Return the CPU time of each command, on a corpus with so many columns beside its text."""
    values = pa.array([f"value {row % 50}" for row in range(ROWS)])
    table = pa.table({"text": values} | {f"column_{number}": values for number in range(columns)})
    seconds = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        pq.write_table(table, folder / "corpus.parquet")
        began = time.process_time()
        pipeline.score(folder / "corpus.parquet", LABELS, folder / "out", model=model, keep_all=True, track=False)
        seconds["score"] = time.process_time() - began
        for suffix in FORMATS:
            began = time.process_time()
            pipeline.export(folder / "out", folder / f"export.{suffix}")
            seconds[f"export to .{suffix}"] = time.process_time() - began
    return seconds


def main() -> None:
    """Print each command's CPU time with few and with many columns, and their ratio."""
    with tempfile.TemporaryDirectory() as scratch:
        shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        model = save_random_dual(Path(scratch), LABELS, max_length=16, **shape)
        cpu_seconds(model, 1)  # for the imports and the model's export
        few, many = (cpu_seconds(model, columns) for columns in COLUMNS)
    print_table(
        [f"{ROWS:,} rows", *(f"{columns:,} kept columns" for columns in COLUMNS), "Ratio"],
        ([name, f"{few[name]:.2f} s", f"{many[name]:.2f} s", f"{many[name] / few[name]:.1f}×"] for name in few),
    )


if __name__ == "__main__":
    main()
