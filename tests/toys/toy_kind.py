"""A toy kind: a label scores 0.9 if its wording occurs in the text, else 0.1."""

import numpy as np
import pyarrow as pa

from tars_model import Catalog
from tars_model.classifiers.base import Classifier


class ToyClassifier(Classifier):
    def _encode_labels(self, catalog: Catalog, template: str) -> list[str]:
        return list(catalog.wordings(template))

    def _score(self, tokens: pa.Array, labels: list[str], positions: np.ndarray | None) -> np.ndarray:
        found = [[label in text for label in labels] for text in tokens.to_pylist()]
        scores = np.where(found, 0.9, 0.1).astype(np.float32)
        return scores if positions is None else np.take_along_axis(scores, positions, axis=1)
