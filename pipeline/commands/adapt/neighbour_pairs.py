"""Among many labels too many guesses are wrong to train on. But a text's nearest neighbours mostly share its label."""

import numpy as np

from pipeline.commands.adapt.embedded import EmbeddedCorpus
from tars_model import Catalog
from tars_model.training.adaptation import centred, nearest_texts
from tars_model.training.examples import Example
from tars_model.training.methods import NEIGHBOUR_PAIRS

NEIGHBOURS_TO_DRAW_FROM = 5
# With fewer, those would often have another label.
FEWEST_TEXTS_PER_LABEL = 30
# The pairs travel to the workers in one message, and an encoder reads only the start of a text.
MOST_CHARACTERS = 2000


def has_close_neighbours(catalog: Catalog, texts: int) -> bool:
    return not catalog.tree and texts >= FEWEST_TEXTS_PER_LABEL * max(map(len, catalog.choices))


def draw_pairs(corpus: EmbeddedCorpus, chances: np.ndarray, seed: int) -> tuple[list[Example], dict[str, str]]:
    """The first texts with their likeliest label in each task, and for each of them a neighbour."""
    generator = np.random.default_rng(seed)
    texts = [text[:MOST_CHARACTERS] for text in corpus.texts.to_pylist()]
    nearest_others = nearest_texts(centred(corpus.vectors), 1 + NEIGHBOURS_TO_DRAW_FROM)[:, 1:]
    examples = []
    neighbour_of = {}
    for row, text in enumerate(texts[:NEIGHBOUR_PAIRS]):
        guesses = [int(members[chances[row, members].argmax()]) for members in corpus.catalog.choices]
        examples.append(Example(row, 0, text, guesses, [1.0] * len(guesses)))
        neighbour_of[text] = texts[generator.choice(nearest_others[row])]
    return examples, neighbour_of
