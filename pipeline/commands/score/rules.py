"""The rules that an output remembers, so that a new default never changes the rows of a folder that exists."""

import logging
from typing import Any

from pipeline.output.folder import OutputFolder
from pipeline.output.manifest import Manifest
from pipeline.settings.scoring import ScoreSettings
from tars_model.checkpoints.checkpoint import MULTILINGUAL_DUAL_MODEL

log = logging.getLogger("tars")


def with_output_rules(settings: ScoreSettings) -> ScoreSettings:
    """Return the settings, with what the user did not say filled in from the output's manifest."""
    stored = _ruling_manifest(settings)
    if stored is None:
        return settings
    given = settings.model_fields_set
    kept: dict[str, Any] = {}
    if "raw_text" not in given and stored.settings.get("raw_text", True):
        kept["raw_text"] = True
        if stored.format_version == 1:
            log.warning(
                "The stored scores were made with markup and quoted mail read as text, and this run keeps to that. "
                "To leave those out, run once with --no-raw-text --on-change rescore. --overwrite does so too, and "
                "also chooses the default model by the corpus's language."
            )
    was_default = stored.settings.get("marks_unreadable", False)
    if settings.adapt:
        return settings.model_copy(update=kept).marking_unreadable(was_default and settings.marks_unreadable)
    if was_default and "model" not in given and stored.model.name == MULTILINGUAL_DUAL_MODEL:
        kept |= {"model": MULTILINGUAL_DUAL_MODEL, "shortlist": None}
    # Naming the model that the output has anyway is no change.
    is_default = "model" not in given or settings.model == stored.model.name
    return settings.model_copy(update=kept).marking_unreadable(was_default and is_default)


def _ruling_manifest(settings: ScoreSettings) -> Manifest | None:
    """Return the output's manifest, or for a new output that of the folder whose scores it reuses."""
    own = OutputFolder(settings.output).stored_manifest(settings.overwrite)
    if own is None and settings.reuse:
        return OutputFolder(settings.reuse).manifest()
    return own
