"""What the `tars` commands do, as functions. Their arguments are the commands' flags."""

from pipeline.api import (
    InputError,
    TarsError,
    adapt,
    calibrate,
    distill,
    evaluate,
    export,
    finetune,
    import_flair,
    predict,
    promote,
    ray_session,
    report,
    rollback,
    score,
    tag,
)

__all__ = [
    "InputError",
    "TarsError",
    "adapt",
    "calibrate",
    "distill",
    "evaluate",
    "export",
    "finetune",
    "import_flair",
    "predict",
    "promote",
    "ray_session",
    "report",
    "rollback",
    "score",
    "tag",
]
