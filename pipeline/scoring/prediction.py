"""`tars predict`: a few texts in this process, with no Ray."""

from dataclasses import dataclass
from typing import Any

from pipeline.results import Result
from pipeline.scoring.scorer import Scorer
from pipeline.settings.scoring import PredictSettings


@dataclass(frozen=True)
class PredictResult(Result):
    predictions: list[dict[str, Any]]


def run_prediction(settings: PredictSettings) -> PredictResult:
    scorer = Scorer.resolve(settings)
    classifier = scorer.load()
    rows = classifier.predict(
        settings.texts, classifier.encode_catalog(scorer.catalog, scorer.template), **vars(scorer.rule)
    )
    return PredictResult([{"text": text, **row} for text, row in zip(settings.texts, rows, strict=True)])
