"""Which documents a person is asked to check: the ways of `--pick`."""

from abc import ABC, abstractmethod

import numpy as np

from pipeline.models.model import Model
from pipeline.reports.picks import ExamplePicker, RandomPicker
from pipeline.reports.statistics import SPARE
from pipeline.reports.texts import DocumentKey, keys_of
from tars_model import Classifier
from tars_model.training.coverage import choose_covering

FEWEST_CANDIDATES = 4000


class ReviewChoice(ABC):
    """`picker` sees every document's scores. The choice is then made among those whose texts were found."""

    picker: ExamplePicker | RandomPicker

    def __init__(self, rows: int) -> None:
        self.rows = rows

    @property
    def candidates(self) -> np.ndarray:
        return self.picker.kept

    @abstractmethod
    def choose(self, texts: dict[DocumentKey, str]) -> np.ndarray: ...

    def _distinct(self, texts: dict[DocumentKey, str]) -> np.ndarray:
        first_with_text: dict[str, int] = {}
        for index, key in enumerate(keys_of(self.candidates)):
            if key in texts:
                first_with_text.setdefault(texts[key], index)
        return self.candidates[list(first_with_text.values())]


class DoubtfulChoice(ReviewChoice):
    def __init__(self, rows: int, labels: int) -> None:
        super().__init__(rows)
        self.picker = ExamplePicker(labels, SPARE * rows, SPARE * rows)

    def choose(self, texts: dict[DocumentKey, str]) -> np.ndarray:
        return self._distinct(texts)[: self.rows]


class RandomChoice(ReviewChoice):
    """A text that the corpus repeats may be repeated here, or the sample would not be fair."""

    def __init__(self, rows: int) -> None:
        super().__init__(rows)
        self.picker = RandomPicker(rows)

    def choose(self, texts: dict[DocumentKey, str]) -> np.ndarray:
        return self.candidates[[key in texts for key in keys_of(self.candidates)]]


class UsefulChoice(ReviewChoice):
    picker: RandomPicker

    def __init__(self, rows: int, encoder: Model) -> None:
        super().__init__(rows)
        self.picker = RandomPicker(max(FEWEST_CANDIDATES, SPARE * rows))
        self.encoder = encoder.require_embeddings("--encoder")

    @property
    def candidates(self) -> np.ndarray:
        return np.concatenate([self.picker.kept, self.picker.one_of_each_label])

    def choose(self, texts: dict[DocumentKey, str]) -> np.ndarray:
        picks = self._distinct(texts)
        if len(picks) <= self.rows:
            return picks
        vectors = Classifier.load(self.encoder.checkpoint).embed([texts[key] for key in keys_of(picks)])
        return picks[choose_covering(vectors, picks["label"], self.rows)]
