"""`tars predict`: a few texts in this process, with no Ray."""

from dataclasses import dataclass
from typing import Any

from pipeline.results import Result
from pipeline.settings.scoring import PredictSettings


@dataclass(frozen=True)
class PredictResult(Result):
    predictions: list[dict[str, Any]]


def run_prediction(settings: PredictSettings) -> PredictResult:
    rows = [row for chunk in settings.scorer().load().tag(settings.texts) for row in chunk.results.to_pylist()]
    return PredictResult([{"text": text, **row} for text, row in zip(settings.texts, rows, strict=True)])
