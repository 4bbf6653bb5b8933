"""What `adapt` chooses by itself, to suit the corpus's languages and this machine."""

import logging
from collections.abc import Sequence

from pipeline.models.model import Model
from pipeline.runners.session import has_cluster
from tars_model import Catalog, Classifier
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, MULTILINGUAL_DUAL_MODEL
from tars_model.engines.runtime import Device, Dtype, Runtime, cpu_has_bfloat16
from tars_model.languages import ENGLISH, count_languages, is_mostly_beyond_ascii, language_of, other_than_english

TEXTS_READ = 1024
# In Latin letters, a short list of names can look like any language.
FEWEST_LABEL_CHARACTERS = 150
log = logging.getLogger("tars")


class CorpusLanguages:
    """What is not English in the texts and the labels. Each attribute is a phrase, or None."""

    def __init__(self, texts: Sequence[str], catalog: Catalog) -> None:
        self.of_texts = other_than_english(count_languages(texts[:TEXTS_READ]))
        words = " ".join(f"{label.name} {label.description}".strip() for label in catalog)
        language = None
        if len(words) >= FEWEST_LABEL_CHARACTERS or is_mostly_beyond_ascii(words):
            language = language_of(words)
        self.of_labels = f"the labels are in {language}" if language not in (None, ENGLISH) else None
        self.others = " and ".join(filter(None, [self.of_texts, self.of_labels])) or None

    def choose_encoder(self, given: str | None) -> str:
        """Return the encoder that the user gave, or else the default one that reads the corpus."""
        if not self.others:
            return given or DEFAULT_DUAL_MODEL
        if given:
            model = Model.resolve(given)
            if model.kind.embeds_texts and Classifier.load(model.checkpoint).reads_only_english:
                advice = f"Leave it out, and {MULTILINGUAL_DUAL_MODEL} is used."
                log.warning("%s reads only English, but %s. %s", model.checkpoint.name, self.others, advice)
            return given
        log.warning(
            "%s reads only English, but %s. So the student starts from %s.",
            DEFAULT_DUAL_MODEL,
            self.others,
            MULTILINGUAL_DUAL_MODEL,
        )
        return MULTILINGUAL_DUAL_MODEL


def fastest_training_dtype(device: Device) -> Dtype:
    """Return bfloat16 where this CPU computes in it. A cluster's CPUs may differ, so not there."""
    if device == "cuda" or has_cluster():
        return "auto"
    return "bfloat16" if Runtime.choose(device).device == "cpu" and cpu_has_bfloat16() else "auto"
