"""Keeps to the rules that an output's first run settled, so that a new default never changes stored rows."""

import logging

from pipeline.commands.score.estimate import sample_files
from pipeline.commands.score.inventory import Inventory
from pipeline.messages import flag
from pipeline.models.languages import TEXTS_TO_CHOOSE_MODEL, with_default_model, with_multilingual_model
from pipeline.models.scorer import ScorerOptions
from pipeline.output.folder import OutputFolder
from pipeline.output.manifest import UNSTATED_SETTINGS, Manifest
from pipeline.settings.scoring import ScoreSettings
from tars_model import Catalog
from tars_model.checkpoints.checkpoint import DEFAULT_PAIR_MODEL, MULTILINGUAL_DUAL_MODEL

_EARLIER_RULES = {"raw_text": "markup and quoted mail read as text", "force_label": "a label forced on every text"}
log = logging.getLogger("tars")


def with_output_rules(settings: ScoreSettings) -> ScoreSettings:
    """Return the settings, with what the user did not say filled in from the output's manifest.

    A new output follows the folder whose scores it reuses, since under other rules they could not serve.
    """
    folder = OutputFolder(settings.output)
    stored = folder.stored_manifest(settings.overwrite)
    if not (stored and any(unit.rows for unit in folder.parts())):
        stored = OutputFolder(settings.reuse).manifest() if settings.reuse else None
    if stored is None:
        return settings
    if _keeps_default_model(settings, stored):
        settings = settings.following(stored)
    rules = [name for name in UNSTATED_SETTINGS if name not in stored.settings]
    kept = {name: True for name in rules if name not in settings.model_fields_set}
    # Under a threshold, no label was forced.
    mentioned = [name for name in kept if name != "force_label" or not stored.settings["threshold"]]
    if mentioned and stored.format_version == 1:
        log.warning(
            "The stored scores were made with %s, and later runs keep to that. To change it, run once with %s "
            "--on-change rescore. --overwrite does so too, and also suits the default model to the corpus's languages.",
            " and ".join(_EARLIER_RULES[name] for name in mentioned),
            " ".join(flag(f"no_{name}") for name in mentioned),
        )
    return settings.model_copy(update=kept)


def _keeps_default_model(settings: ScoreSettings, stored: Manifest) -> bool:
    """Return whether the stored rule for default models still bears on this run, whose model may be another."""
    if settings.adapt:
        return stored.model.was_adapted
    return stored.model.name in (DEFAULT_PAIR_MODEL, MULTILINGUAL_DUAL_MODEL)


def options_for_corpus(
    settings: ScoreSettings, options: ScorerOptions, catalog: Catalog, inventory: Inventory
) -> ScorerOptions:
    """Return the options with the output's default model, or on a first run with the one that its corpus needs."""
    if "model" in settings.model_fields_set or not options.marks_unreadable:
        return options
    if settings.followed:
        is_multilingual = settings.followed.model.name == MULTILINGUAL_DUAL_MODEL
        return with_multilingual_model(options, catalog) if is_multilingual else options
    texts, _ = sample_files(inventory.sound_files, settings.text_column, TEXTS_TO_CHOOSE_MODEL)
    return with_default_model(options, catalog, texts)
