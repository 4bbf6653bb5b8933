"""What the `tars` commands do, as functions. Keyword arguments are the commands' flags, and `config` a YAML file.

Each imports its work when called, so that importing this package loads neither Ray nor torch.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pipeline.cluster.session import ray_session
from tars_model import InputError, TarsError
from tars_model.catalog import CatalogSource

if TYPE_CHECKING:
    import ray.data

    from pipeline.scoring.estimate import Estimate
    from pipeline.scoring.prediction import PredictResult
    from pipeline.scoring.run import ScoreResult

__all__ = ["InputError", "TarsError", "predict", "ray_session", "score", "tag"]

Location = str | os.PathLike[str]
Locations = Location | Sequence[Location]


def score(
    inputs: Locations | None = None,
    labels: CatalogSource | None = None,
    output: Location | None = None,
    **settings: Any,
) -> ScoreResult | Estimate:
    """Score a Parquet corpus against a label catalog. Run it again to carry on after a stop."""
    from pipeline.scoring.run import run_scoring
    from pipeline.settings.scoring import ScoreSettings

    return run_scoring(ScoreSettings.gather(inputs=inputs, labels=labels, output=output, **settings))


def predict(
    texts: str | Sequence[str] | None = None, labels: CatalogSource | None = None, **settings: Any
) -> PredictResult:
    """Score a few texts without Ray, to try label wordings."""
    from pipeline.scoring.prediction import run_prediction
    from pipeline.settings.scoring import PredictSettings

    return run_prediction(PredictSettings.gather(texts=texts, labels=labels, **settings))


def tag(dataset: ray.data.Dataset, labels: CatalogSource | None = None, **settings: Any) -> ray.data.Dataset:
    """Add the columns `label`, `score`, `labels`, `scores` and `status` to a Ray dataset, lazily."""
    from pipeline.scoring.scorer import Scorer
    from pipeline.scoring.tagging import tag_dataset
    from pipeline.settings.scoring import TagSettings

    chosen = TagSettings.gather(labels=labels, **settings)
    return tag_dataset(dataset, Scorer.resolve(chosen), chosen.text_column, chosen.workers)
