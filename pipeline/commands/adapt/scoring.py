"""`tars score --adapt`: learn a model, keep it in the output folder, and use it until the corpus outgrows it."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace

from pipeline.commands.adapt import kept_model
from pipeline.commands.adapt.cache import Cache
from pipeline.commands.adapt.forecast import Forecast
from pipeline.commands.adapt.growth import PROFILED_TEXTS, CorpusProfile, centroid_of, doublings, is_unlike
from pipeline.commands.adapt.lesson import Lesson
from pipeline.commands.adapt.run import USUAL_RECIPE, AdaptResult, adapt_to, prepare_lesson
from pipeline.commands.adapt.sample import draw_sample
from pipeline.commands.score.estimate import Estimate
from pipeline.commands.score.gathering import plan_run
from pipeline.commands.score.inventory import Inventory
from pipeline.commands.score.kept_columns import with_kept_columns
from pipeline.commands.score.result import ScoreResult
from pipeline.commands.score.rules import with_output_rules
from pipeline.commands.score.run import run_scoring
from pipeline.inputs.candidates import CandidateColumn
from pipeline.models.folder import ModelFolder
from pipeline.models.language_model import PREFIX
from pipeline.models.scorer import Scorer
from pipeline.output.folder import OutputFolder
from pipeline.output.manifest import MODELS_FOLDER, Manifest
from pipeline.planning.matching import reconcile
from pipeline.settings.scoring import ScoreSettings
from pipeline.settings.training import NO_TEACHER, AdaptSettings
from pipeline.storage.errors import reading_from, writing_to
from pipeline.storage.locks import exclusive
from pipeline.storage.path import StoragePath
from tars_model import Catalog, InputError
from tars_model.adapt.plan import plan

# It holds the teacher's answers, vectors and checkpoints, until the model is made.
LEARNING_FOLDER = "_learning"
# Among the kept models, it says that the teacher scored the rows, until there are enough of them to learn from.
WAITING_FILE = "waiting.json"
# These follow from the model.
_MODELS_SETTINGS = ("template", "shortlist", "model_rule", "marks_unreadable")
log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class AdaptedScoreResult(ScoreResult):
    """A result that adds what was learnt, which is None unless this very run learnt."""

    adapted: AdaptResult | None


def run_adapted_scoring(settings: ScoreSettings) -> AdaptedScoreResult | Estimate:
    """Learn a model if the output has none that serves, and score with it."""
    settings = with_kept_columns(settings)
    catalog = settings.catalog(without=settings.none_label)
    folder = OutputFolder(settings.output)
    stored = folder.stored_manifest(settings.overwrite)
    learning = _learning_settings(settings, catalog, stored)
    has_model = bool(ModelFolder(learning.output).record())
    waiting = learning.output.parent / WAITING_FILE
    with reading_from(waiting):
        is_waiting = waiting.read_json() == {"model": learning.output.name}
    if stored and not has_model and not is_waiting and any(unit.rows for unit in folder.parts()):
        _require_rescoring(settings, stored)

    inventory = Inventory(settings)
    inventory.identify(stored)
    if not has_model and (is_waiting or not stored) and _teacher_is_sooner(settings, catalog, inventory):
        return _score_with_teacher(settings, waiting, learning)
    adapted = None
    if not has_model or settings.overwrite or settings.relearn or _is_outgrown(inventory, learning, catalog, stored):
        _check_candidates(inventory, catalog)
        lesson = prepare_lesson(learning, inventory.sound_files)
        if settings.dry_run:
            return _estimate_with_learning(settings, lesson)
        if stored:
            _check_run_is_allowed(inventory, lesson, catalog, stored)
        # The model is replaced where it lies, so no other run may be scoring with it.
        with exclusive(folder.lock, folder.path):
            notes = {"replaces": stored.model.fingerprint if stored else ""}
            adapted = adapt_to(lesson, "optional" if settings.track else "off", notes=notes)

    scorer = kept_model.adapted_scorer(settings, learning.output.uri, catalog)
    if stored and _only_needs_relearnt_model(settings, scorer, learning, stored):
        if not adapted:
            log.warning("An earlier run learnt a new model. This run scores every document with it.")
        settings = settings.model_copy(update={"on_change": "rescore"})
    result = run_scoring(settings, scorer)
    if isinstance(result, Estimate):
        return result
    _clear_up(result, folder, learning)
    seconds = round(result.seconds + (adapted.seconds if adapted else 0), 3)
    return AdaptedScoreResult(**vars(replace(result, seconds=seconds)), adapted=adapted)


def _learning_settings(settings: ScoreSettings, catalog: Catalog, stored: Manifest | None) -> AdaptSettings:
    """Return the settings of the run that learns. Their output is the kept model, whether or not it exists yet."""
    models = settings.output / MODELS_FOLDER
    learning = kept_model.learning_settings(settings, models, storage=settings.output / LEARNING_FOLDER, overwrite=True)
    content = kept_model.taught_content(learning, catalog)
    first_format = models / kept_model.format_1_model_name(learning, content)
    is_of_first_format = stored and stored.model.name.endswith(first_format.name) and ModelFolder(first_format).record()
    if not is_of_first_format or settings.relearn:
        return learning.model_copy(update={"output": models / kept_model.model_name(learning, content)})
    if stored and stored.format_version == 1:
        log.warning(
            "This output keeps its model however the corpus grows. Run once with --relearn, and from then on it "
            "learns again when the corpus has outgrown the model."
        )
    return learning.model_copy(update={"output": first_format})


def _teacher_is_sooner(settings: ScoreSettings, catalog: Catalog, inventory: Inventory) -> bool:
    """Return whether there is nothing to learn from but a corpus so small that the teacher scores it sooner."""
    asks_to_learn = settings.examples or catalog.hints or settings.encoder or settings.relearn or settings.none_label
    if asks_to_learn or settings.vectors or settings.model == NO_TEACHER or settings.model.startswith(PREFIX):
        return False
    if (settings.output / LEARNING_FOLDER).entries():  # a run that was stopped while learning carries on
        return False
    return USUAL_RECIPE.teacher_is_sooner(sum(file.rows for file in inventory.sound_files), len(catalog))


def _score_with_teacher(
    settings: ScoreSettings, waiting: StoragePath, learning: AdaptSettings
) -> AdaptedScoreResult | Estimate:
    """Make a plain run, and leave word that a later run may learn and score everything again."""
    log.info("The corpus is too small to learn from, so the teacher scores it. A later run learns once it has grown.")
    if not settings.dry_run:
        with writing_to(waiting):
            waiting.parent.make()
            waiting.write_json({"model": learning.output.name})
    result = run_scoring(with_output_rules(settings.model_copy(update={"adapt": False})))
    return result if isinstance(result, Estimate) else AdaptedScoreResult(**vars(result), adapted=None)


def _require_rescoring(settings: ScoreSettings, stored: Manifest) -> None:
    """Refuse a changed command now, so that it is not refused only after minutes of learning."""
    was_adapted = stored.model.was_adapted
    if settings.on_change == "refuse" and not (settings.relearn and was_adapted):
        change = "they were made without --adapt"
        if was_adapted:
            change = "the catalog, the examples, the teacher, the encoder or a setting changed"
        raise InputError(
            f"{settings.output} holds scores from a different run: {change}. Learn anew and bring them up to date "
            "with --on-change rescore, or use another --output."
        )


def _is_outgrown(inventory: Inventory, learning: AdaptSettings, catalog: Catalog, stored: Manifest | None) -> bool:
    """Return whether the corpus has doubled, and the model's sample was short or is unlike today's texts."""
    settings = inventory.settings
    recorded = ModelFolder(learning.output).record()["report"].get("corpus")
    if not recorded:
        return False
    profile = CorpusProfile(**recorded)
    inputs = reconcile(inventory.facts, inventory.known, settings.for_planning)
    documents = sum(inputs.records[number].rows for number in inputs.present)
    if not doublings(documents, profile):
        return False
    cause = "the model learnt from a short sample"
    if profile.filled_sample:
        # Comparing opens every input, so it is done only on the night of each doubling.
        before = sum(record.rows for record in stored.inputs if not record.kept) if stored else 0
        if doublings(documents, profile) <= doublings(before, profile):
            return False
        student = kept_model.adapted_scorer(settings, learning.output.uri, catalog.uncalibrated())
        texts = draw_sample(learning, inventory.sound_files, PROFILED_TEXTS).texts
        vectors = replace(student, raw_text=True).load_on_driver().classifier.embed(texts)
        if not is_unlike(centroid_of(vectors), profile):
            return False
        cause = "its texts are unlike those that the model learnt from"
    growth = f"The corpus has grown from {profile.documents:,} to {documents:,} documents, and {cause}."
    if any(label.calibrated_for for label in catalog):
        log.warning("%s The model stays, as the catalog is calibrated for it. Give --relearn, then calibrate.", growth)
        return False
    log.warning("%s So this run learns again, and scores every document with the new model.", growth)
    return True


def _only_needs_relearnt_model(
    settings: ScoreSettings, scorer: Scorer, learning: AdaptSettings, stored: Manifest
) -> bool:
    """Return whether the kept model was learnt to replace the output's, and nothing else has changed."""
    replaces = ModelFolder(learning.output).record()["settings"].get("replaces")
    is_pending = replaces == stored.model.fingerprint != scorer.model.checkpoint.fingerprint
    return is_pending and not _changes_beside_model(settings, scorer, stored)


def _changes_beside_model(settings: ScoreSettings, scorer: Scorer, stored: Manifest) -> list[str]:
    recipe = scorer.recipe(settings.row_options(settings.id_column or stored.settings["id_column"]))
    own = {name: value for name, value in recipe.settings.items() if name not in _MODELS_SETTINGS}
    own |= {name: value for name, value in stored.settings.items() if name in _MODELS_SETTINGS}
    models = {"model": stored.model, "shortlist_model": stored.shortlist_model}
    return stored.changes(recipe.model_copy(update=models | {"settings": own}))


def _check_run_is_allowed(inventory: Inventory, lesson: Lesson, catalog: Catalog, stored: Manifest) -> None:
    """Plan the scoring with the encoder in place of the student, so that a refused run never replaces the model."""
    settings = inventory.settings
    folder = OutputFolder(settings.output)
    stand_in = kept_model.adapted_scorer(settings, lesson.base.name, catalog)
    if settings.on_change == "rescore" or not _changes_beside_model(settings, stand_in, stored):
        settings = settings.model_copy(update={"on_change": "rescore"})
    # As a dry run, the plan reads no new file through.
    plan_run(settings.model_copy(update={"dry_run": True, "vectors": None}), stand_in, inventory, stored, folder)


def _check_candidates(inventory: Inventory, catalog: Catalog) -> None:
    """Check each row's list of labels now, so that a bad one is reported before learning starts."""
    settings = inventory.settings
    if settings.candidates_column and not settings.skip_bad_files:
        for file in inventory.sound_files:
            if file.rows:
                CandidateColumn(settings.candidates_column, catalog).check(file)


def _estimate_with_learning(settings: ScoreSettings, lesson: Lesson) -> Estimate:
    """Estimate the scoring with the encoder in place of the student, and add the cost of the planned steps."""
    settings = settings.model_copy(update={"on_change": "rescore"})
    estimate = run_scoring(settings, kept_model.adapted_scorer(settings, lesson.base.name, lesson.catalog))
    assert isinstance(estimate, Estimate)
    facts = lesson.first_state.facts(lesson.recipe)
    seconds = Forecast(lesson).seconds(facts, plan(facts, lesson.recipe))
    return replace(estimate, learning_seconds=seconds, expected_seconds=estimate.expected_seconds + seconds)


def _clear_up(result: ScoreResult, folder: OutputFolder, learning: AdaptSettings) -> None:
    """Delete what a stopped run left of its learning, and the models that no row depends on any more."""
    if not (folder.path / LEARNING_FOLDER).entries() and len(learning.output.parent.entries()) == 1:
        return
    with suppress(InputError), exclusive(folder.lock, folder.path):  # a run that has the folder now clears up itself
        Cache(folder.path / LEARNING_FOLDER).clear()
        if not result.outdated and not result.bad_files:
            kept_model.delete_other_models(learning.output)
            (learning.output.parent / WAITING_FILE).delete()
