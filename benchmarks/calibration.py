"""Thresholds that are calibrated on a validation split, and measured on the test split."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.common import parser, print_table, tars

TARGET = 0.95
SHOTS = 10
GOEMOTIONS_TRAINING_ROWS = 2000
GOEMOTIONS_CALIBRATION_ROWS = 1000


def clinc(folder: Path, work: Path) -> Iterator[list[object]]:
    plain = folder / "labels.csv"
    calibrated = work / "clinc150.csv"
    none = ["--none-label", "oos"]
    training = ["--architecture", "dual", "--shots", SHOTS, "--output", work / "dual-clinc150"]
    model = ["--model", tars("finetune", folder / "train.parquet", "--labels", plain, *none, *training)["output"]]
    aim = ["--target-precision", TARGET, "--output", calibrated]
    expected = tars("calibrate", folder / "validation.parquet", "--labels", plain, *none, *model, *aim)
    yield ["calibrated, cross-validated", *_percent(expected["precision"], expected["coverage"]), "", "", ""]
    in_scope = pq.read_table(folder / "test.parquet").filter(pc.field("label") != "oos")
    pq.write_table(in_scope, work / "in-scope.parquet")
    for name, catalog in [("none", plain), ("calibrated", calibrated)]:
        whole, inner = (
            tars("evaluate", rows, "--labels", catalog, *none, *model)
            for rows in (folder / "test.parquet", work / "in-scope.parquet")
        )
        figures = [result[key] for result in (whole, inner) for key in ("precision", "coverage")]
        yield [name, *_percent(*figures, whole["no_label_right"] / whole["no_label"])]


def goemotions(folder: Path, work: Path) -> Iterator[list[object]]:
    plain = folder / "labels.csv"
    calibrated = work / "goemotions.csv"
    sample = work / "goemotions-sample.parquet"
    pq.write_table(pq.read_table(folder / "train.parquet").slice(0, GOEMOTIONS_TRAINING_ROWS), sample)
    training = ["--architecture", "dual", "--output", work / "dual-goemotions"]
    model = ["--model", tars("finetune", sample, "--labels", plain, *training)["output"]]
    rows = [folder / "validation.parquet", "--limit", GOEMOTIONS_CALIBRATION_ROWS]
    expected = tars("calibrate", *rows, "--labels", plain, *model, "--output", calibrated)
    yield ["calibrated, cross-validated", *_percent(expected["macro_f1"], expected["micro_f1"])]
    for name, catalog in [("0.5", plain), ("calibrated", calibrated)]:
        result = tars("evaluate", folder / "test.parquet", "--labels", catalog, *model)
        yield [name, *_percent(result["macro_f1"], result["micro_f1"])]


def _percent(*shares: float) -> list[str]:
    return [f"{100 * share:.1f}" for share in shares]


def main() -> None:
    given = parser(__doc__, work=True).parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    headings = ["Precision", "Coverage", "In-scope precision", "In-scope coverage", "Out-of-scope rows with no label"]
    print_table(["CLINC150 thresholds", *headings], clinc(given.data / "clinc150", given.work))
    print_table(["GoEmotions thresholds", "Macro F1", "Micro F1"], goemotions(given.data / "goemotions", given.work))


if __name__ == "__main__":
    main()
