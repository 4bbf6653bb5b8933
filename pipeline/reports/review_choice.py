"""Choose the documents that a person is asked to check, in each of the ways of `--pick`."""

from abc import ABC, abstractmethod

import numpy as np

from pipeline.models.model import Model
from pipeline.reports.picks import ExamplePicker, RandomPicker
from pipeline.reports.statistics import SPARE
from pipeline.reports.stored import DocumentKey
from pipeline.reports.texts import keys_of
from tars_model import Classifier
from tars_model.adapt.groups import most_typical

FEWEST_CANDIDATES = 4000


class ReviewChoice(ABC):
    """A way to choose documents.

    Its `picker` sees every document's scores, and the choice is then made among the picks whose texts were found.
    """

    picker: ExamplePicker | RandomPicker

    def __init__(self, rows: int) -> None:
        self.rows = rows

    @property
    def candidates(self) -> np.ndarray:
        """Return the picks whose texts are needed."""
        return self.picker.kept

    @abstractmethod
    def choose(self, texts: dict[DocumentKey, str]) -> np.ndarray:
        """Return the picks to review."""

    def _distinct(self, texts: dict[DocumentKey, str]) -> np.ndarray:
        first_with_text: dict[str, int] = {}
        for index, key in enumerate(keys_of(self.candidates)):
            if key in texts:
                first_with_text.setdefault(texts[key], index)
        return self.candidates[list(first_with_text.values())]


class DoubtfulChoice(ReviewChoice):
    """The choice of each label's closest calls."""

    def __init__(self, rows: int, labels: int) -> None:
        super().__init__(rows)
        self.picker = ExamplePicker(labels, SPARE * rows, SPARE * rows)

    def choose(self, texts: dict[DocumentKey, str]) -> np.ndarray:
        """Return the most doubtful picks, each text once."""
        return self._distinct(texts)[: self.rows]


class RandomChoice(ReviewChoice):
    """The choice of a uniform sample. A text that the corpus repeats may recur, or the sample would not be fair."""

    def __init__(self, rows: int) -> None:
        super().__init__(rows)
        self.picker = RandomPicker(rows)

    def choose(self, texts: dict[DocumentKey, str]) -> np.ndarray:
        """Return the sampled picks whose texts were found."""
        return self.candidates[[key in texts for key in keys_of(self.candidates)]]


class UsefulChoice(ReviewChoice):
    """The choice of the typical texts of the groups that `tars discover` finds."""

    def __init__(self, rows: int, encoder: Model) -> None:
        super().__init__(rows)
        self.picker = RandomPicker(max(FEWEST_CANDIDATES, SPARE * rows))
        self.encoder = encoder.require_embeddings("--encoder")

    def choose(self, texts: dict[DocumentKey, str]) -> np.ndarray:
        """Sort the candidates into a group for each row, and return the most typical of each."""
        picks = self._distinct(texts)
        if len(picks) <= self.rows:
            return picks
        own = [texts[key] for key in keys_of(picks)]
        return picks[most_typical(own, Classifier.load(self.encoder.checkpoint).embed(own), self.rows)]
