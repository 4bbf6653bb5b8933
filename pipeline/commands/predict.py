"""`tars predict` scores a few texts in this process, with no Ray."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pipeline.results import MOST_ROWS_SHOWN, Result
from pipeline.settings.scoring import PredictSettings

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class PredictResult(Result):
    """The texts, each with the columns that a scoring run would write for it."""

    predictions: list[dict[str, Any]]

    def to_pandas(self) -> "pd.DataFrame":
        """Return a data frame with a row for each text."""
        import pandas as pd

        return pd.DataFrame(self.predictions)

    def _repr_html_(self) -> str:
        return self.to_pandas().to_html(max_rows=MOST_ROWS_SHOWN)


def run_prediction(settings: PredictSettings) -> PredictResult:
    """Score the texts, and return a prediction for each."""
    tagger = settings.scorer(settings.texts).load()
    rows = [row for chunk in tagger.tag(settings.texts) for row in chunk.results.to_pylist()]
    return PredictResult([{"text": text, **row} for text, row in zip(settings.texts, rows, strict=True)])
