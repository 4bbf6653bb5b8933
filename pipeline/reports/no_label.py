"""Sample the documents that got no label, and sort them into groups by their words, which needs no model."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from pipeline.reports.picks import PICK, RandomPicker
from pipeline.reports.stored import DocumentKey
from pipeline.reports.texts import keys_of
from tars_model.adapt.leftovers import Leftover, largest_leftovers
from tars_model.texts import clean_texts

SAMPLED_DOCUMENTS = 1000
# Markup may take up much of this.
CHARACTERS_READ = 4000


class NoLabelSample:
    """A uniform sample of the documents that have no label, or only a catch-all."""

    def __init__(self) -> None:
        self.picker = RandomPicker(SAMPLED_DOCUMENTS)

    def add(self, file: int, rows: np.ndarray) -> None:
        """Consider more such documents."""
        picks = np.zeros(len(rows), PICK)
        picks["file"] = file
        picks["row"] = rows
        self.picker.add(picks)

    @property
    def lengths(self) -> dict[DocumentKey, int]:
        """Return how much to read of each sampled document."""
        return dict.fromkeys(keys_of(self.picker.kept), CHARACTERS_READ)

    def groups(self, texts: Mapping[DocumentKey, str], share: float) -> list[Leftover]:
        """Return the largest groups. `share` is that of all documents which have no label."""
        found = [texts[key] for key in self.lengths if key in texts]
        return largest_leftovers(Counter(clean_texts(found, raw_text=False)[0].to_pylist()), None, share)
