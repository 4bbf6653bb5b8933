"""What to say when a model that reads only English meets other text."""

from collections import Counter

import numpy as np
import pyarrow as pa

from pipeline.output.manifest import ScoringRecipe
from tars_model.checkpoints.checkpoint import MULTILINGUAL_DUAL_MODEL
from tars_model.languages import count_languages, other_than_english
from tars_model.texts import clean_texts

TEXTS_READ = 128


def estimate_languages(texts: pa.Array | pa.ChunkedArray) -> Counter[str]:
    """About how many of the texts are in each language, from a few that are evenly spaced."""
    rows = np.linspace(0, len(texts), min(len(texts), TEXTS_READ), endpoint=False, dtype=np.int64)
    counts = count_languages(clean_texts(texts.take(rows))[0].to_pylist())
    return Counter({name: round(count * len(texts) / len(rows)) for name, count in counts.items()})


def language_warning(recipe: ScoringRecipe, counts: Counter[str]) -> str | None:
    if not (others := other_than_english(counts)):
        return None
    model = recipe.model.name
    remedy = f"--model {MULTILINGUAL_DUAL_MODEL}"
    if recipe.shortlist_model:
        model += f", or {recipe.shortlist_model.name} which makes its shortlist,"
        remedy = f"a multilingual --model and --shortlist-model {MULTILINGUAL_DUAL_MODEL}"
    return (
        f"{model} reads only English, but {others}. Their labels are little better than chance, however high the "
        f"scores. Start again with --adapt, which takes a multilingual model, or with {remedy}."
    )
