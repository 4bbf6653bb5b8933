"""Chooses the default model to suit a corpus's languages, and warns of texts that a model cannot read."""

import logging
from collections import Counter
from dataclasses import replace

import pyarrow as pa

from pipeline.models.scorer import ScorerOptions
from pipeline.output.manifest import ScoringRecipe
from tars_model import Catalog, InputError, Status
from tars_model.checkpoints.checkpoint import MULTILINGUAL_DUAL_MODEL
from tars_model.languages import TEXTS_READ, count_languages, evenly_spaced, other_than_english
from tars_model.texts import Texts, clean_texts

TEXTS_TO_CHOOSE_MODEL = 1024
# From this share on, the rows that become readable outweigh the English rows that the weaker model gets wrong.
SWITCHING_SHARE = 0.1
_NO_PROBABILITIES = (
    f"The scores of {MULTILINGUAL_DUAL_MODEL} are not probabilities, so --multi-label and thresholds do not suit it. "
    "Give --adapt, or a catalog from `tars calibrate`."
)
log = logging.getLogger("tars")


def estimate_languages(texts: pa.Array | pa.ChunkedArray, raw_text: bool = False) -> Counter[str]:
    """Estimate how many of the texts are in each language, from a few of them."""
    sample = evenly_spaced(texts, TEXTS_READ)
    counts = count_languages(clean_texts(sample, raw_text)[0].to_pylist())
    return Counter({name: round(count * len(texts) / len(sample)) for name, count in counts.items()})


def with_default_model(
    options: ScorerOptions, catalog: Catalog, texts: Texts, fits_thresholds: bool = False
) -> ScorerOptions:
    """Return the options with the multilingual model, if no model was named and the texts need it.

    `fits_thresholds` says that the caller will fit thresholds of its own to the scores.
    """
    if not options.marks_unreadable:
        return options
    is_calibrated = any((label.calibrated_for or "").startswith(MULTILINGUAL_DUAL_MODEL) for label in catalog)
    if is_calibrated and not fits_thresholds:
        return with_multilingual_model(options, catalog)
    strings, status = clean_texts(texts)
    sample = evenly_spaced(strings.filter(status == Status.OK), TEXTS_TO_CHOOSE_MODEL)
    counts = count_languages(clean_texts(sample, options.raw_text)[0].to_pylist())
    if not (others := other_than_english(counts, SWITCHING_SHARE)):
        return options
    if _needs_probabilities(options, catalog) and not fits_thresholds:
        log.warning("%s reads only English, but %s. They get no label. %s", options.model, others, _NO_PROBABILITIES)
        return options
    log.warning("%s reads only English, but %s. So %s is used.", options.model, others, MULTILINGUAL_DUAL_MODEL)
    return replace(options, model=MULTILINGUAL_DUAL_MODEL, shortlist=None)


def with_multilingual_model(options: ScorerOptions, catalog: Catalog) -> ScorerOptions:
    """Return the options with the multilingual model. It scores every label in one pass, so it takes no shortlist."""
    if _needs_probabilities(options, catalog):
        raise InputError(f"{_NO_PROBABILITIES} To apply them all the same, name it with --model.")
    return replace(options, model=MULTILINGUAL_DUAL_MODEL, shortlist=None)


def _needs_probabilities(options: ScorerOptions, catalog: Catalog) -> bool:
    """Tell whether some label has a threshold that was not fitted to the multilingual model's scores."""
    types = catalog.task_types(options.rule.multi_label)
    return any(
        options.rule.threshold_of(label, types[label.task])
        for label in catalog
        if not (label.calibrated_for or "").startswith(MULTILINGUAL_DUAL_MODEL)
    )


def language_warning(recipe: ScoringRecipe, counts: Counter[str]) -> str | None:
    """Return a warning if a real share of the texts is in languages that an English-only model cannot read."""
    if not (others := other_than_english(counts)):
        return None
    model = recipe.model.name
    remedy = f"--model {MULTILINGUAL_DUAL_MODEL}"
    if recipe.shortlist_model:
        model += f", or {recipe.shortlist_model.name} which makes its shortlist,"
        remedy = f"a multilingual --model and --shortlist-model {MULTILINGUAL_DUAL_MODEL}"
    outcome = "Their labels are little better than chance, however high the scores."
    if recipe.settings.get("marks_unreadable"):
        outcome = "They get no label, and the status 'unreadable'."
    return (
        f"{model} reads only English, but {others}. {outcome} "
        f"Start again with --adapt, which takes a multilingual model, or with {remedy}."
    )
