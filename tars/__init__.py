"""The public names of `pipeline` and `tars_model`, under a name that a `pipeline.py` of your own does not hide."""

from tars.name_clash import share_the_name_pipeline

share_the_name_pipeline()

from pipeline.api import (  # noqa: E402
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
from tars_model import Catalog, Classifier, Label, Scores  # noqa: E402

__all__ = [
    "Catalog",
    "Classifier",
    "InputError",
    "Label",
    "Scores",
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
