"""The commands that made each release's archive. The tests run the same lines again on what they stored."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

# Manifests and MLflow record absolute paths, so the stored files were made in a folder of no one's.
ORIGIN = "/tmp/tars-release"
TRAINING = "train.csv --labels labels.csv --epochs 50 --workers 1"
TEACHING = "corpus --labels labels.csv --teacher pair --sample 60 --workers 1"
MEASURING = "test.csv --labels labels.csv --model dual"
# In this order, they make the stored files. Run again on those, they train and score nothing.
FIRST = {
    "finetune": f"finetune {TRAINING} --model encoder --output pair --register topics",
    "finetune dual": f"finetune {TRAINING} --model encoder --architecture dual --output dual --register topics",
    "distill": f"distill {TEACHING} --student static --encoder dual --output static",
    "import-flair": "import-flair flair.pt --output flair",
    "score": "score corpus --labels labels.csv --model pair --output finished --keep label --no-track",
    "score --dry-run": "score corpus --labels labels.csv --model dual --output nothing --dry-run",
    "predict": "predict goal --labels labels.csv --model pair",
    "evaluate": f"evaluate {MEASURING}",
    "calibrate": f"calibrate {MEASURING} --output calibrated.csv",
    "report": "report finished --against finished --inputs corpus --review review.csv --review-rows 12",
    "promote first": "promote topics 1 --data test.csv --labels labels.csv --margin -1 --no-attach-report",
    "promote": "promote topics 2 --data test.csv --labels labels.csv --margin -1 --no-attach-report",
    "rollback": "rollback topics",
    "an error": "predict goal --labels missing.csv",
}
FIRST_UNFINISHED = "score corpus --labels labels.csv --model pair --output unfinished --workers 1 --no-track"

FINETUNE = "finetune train.csv --labels labels.csv --epochs 30 --model encoder --runner local"
# Each model is in the folder of its name.
SECOND_MODELS = {
    "pair": f"{FINETUNE} --output pair",
    "dual": f"{FINETUNE} --architecture dual --output dual",
    "split": f"{FINETUNE} --architecture split --output split",
    "static": "distill corpus --labels labels.csv --teacher pair --student static --encoder dual --output static",
    "student": "adapt corpus --labels labels.csv --teacher pair --encoder dual --output student --register topics",
}
_SCORING = {
    # With no --model, these take the default models, for which the archive's Hub cache holds tiny ones.
    "plain": "corpus --labels labels.csv --keep text",
    "adapted": "corpus --labels labels.csv --adapt",
    "taught": "corpus --labels described.csv --adapt --model pair --encoder dual --examples examples.csv",
    "embedded": "corpus --labels labels.csv --model dual --vectors vectors",
    "delta": "table --labels labels.csv --model pair",
    "tree": "corpus --labels tree.yaml --tree --model dual",
    "wide": "corpus --labels tasks.csv --model split --layout wide",
    "pairs": "corpus --labels labels.csv --model static --layout pairs --multi-label",
}
# Each output is in the folder of its name.
SECOND_OUTPUTS = {name: f"score {flags} --output {name} --no-track" for name, flags in _SCORING.items()}
SECOND_FILES = {
    "calibrated.csv": f"calibrate {MEASURING} --output calibrated.csv",
    "calibrated.yaml": "calibrate test.csv --labels tree.yaml --tree --model dual --output calibrated.yaml",
    **{name: f"export plain --output {name}" for name in ("export.csv", "export.xlsx", "export.parquet")},
    **{name: f"report plain --review {name} --review-rows 12" for name in ("review.csv", "review.xlsx")},
}
SECOND_PROMOTION = "promote topics 1 --data test.csv --labels labels.csv --no-attach-report"
SECOND_STOPPED = "score corpus --labels labels.csv --adapt --output stopped --no-track"


def add_the_next_night():
    """Add more rows than there were, to the corpus and to the Delta table, and have the table rewrite a file."""
    shutil.copy("later.parquet", Path("corpus"))
    write_deltalake("table", pq.read_table("later.parquet"), mode="append")
    DeltaTable("table").update(new_values={"text": "moon moon soup"}, predicate="id = 'doc-3'")
