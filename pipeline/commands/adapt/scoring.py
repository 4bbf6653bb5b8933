"""`tars score --adapt`: learn once, keep the model in the output folder, and score with it on every later night."""

from dataclasses import dataclass, replace

from pipeline.commands.adapt.check import LABELS_OFFERED, usual_questions
from pipeline.commands.adapt.corpus import SURE_TEXTS, choose_training
from pipeline.commands.adapt.defaults import CorpusLanguages
from pipeline.commands.adapt.kept_model import adapted_scorer, learning_settings
from pipeline.commands.adapt.run import AdaptResult, adapt_to
from pipeline.commands.adapt.sample import draw_texts
from pipeline.commands.adapt.teachers import ModelTeacher, open_teacher, teacher_for_languages
from pipeline.commands.score.estimate import Estimate
from pipeline.commands.score.inventory import Inventory
from pipeline.commands.score.kept_columns import with_kept_columns
from pipeline.commands.score.result import ScoreResult
from pipeline.commands.score.run import run_scoring
from pipeline.inputs.base import DescribedInput
from pipeline.inputs.candidates import CandidateColumn
from pipeline.models.folder import ModelFolder
from pipeline.models.timing import time_scorer
from pipeline.output.folder import OutputFolder
from pipeline.output.manifest import Manifest
from pipeline.settings.scoring import ScoreSettings
from pipeline.settings.training import TEACHER_ALONE_SAMPLE, AdaptSettings
from pipeline.storage.errors import cleaning_up
from tars_model import Catalog, InputError
from tars_model.training.methods import NEIGHBOUR_PAIRS

MODELS_FOLDER = "_models"
# The teacher's answers, vectors and checkpoints, until the model is made.
LEARNING_FOLDER = "_learning"
# Training on a text costs as much as embedding so many.
TRAINING_COST = 4


@dataclass(frozen=True, kw_only=True)
class AdaptedScoreResult(ScoreResult):
    # None unless this very run learnt.
    adapted: AdaptResult | None


def run_adapted_scoring(settings: ScoreSettings) -> AdaptedScoreResult | Estimate:
    settings = with_kept_columns(settings)
    catalog = settings.catalog(without=settings.none_label)
    # The corpus has no part in the model's name, since it grows every night.
    own = {"inputs": settings.inputs, "overwrite": settings.overwrite, "vectors": settings.vectors}
    own |= {"storage": settings.output / LEARNING_FOLDER, "attach_report": settings.track}
    learning = learning_settings(settings, catalog, settings.output / MODELS_FOLDER, **own)
    stored = OutputFolder(settings.output).stored_manifest(settings.overwrite)
    adapted = None
    if settings.overwrite or not ModelFolder(learning.output).record():
        _check_may_change(settings, stored)
        files = _sound_inputs(settings, stored)
        if settings.candidates_column and not settings.skip_bad_files:
            for file in filter(lambda file: file.rows, files):
                CandidateColumn(settings.candidates_column, catalog).check(file)
        if settings.dry_run:
            return _estimate_with_learning(settings, learning, catalog, files)
        adapted = adapt_to(learning, files, settings.track)
        with cleaning_up(settings.output):
            (settings.output / LEARNING_FOLDER).delete_folder()
    result = run_scoring(settings, adapted_scorer(settings, learning.output.uri, catalog))
    if isinstance(result, Estimate):
        return result
    if not result.outdated and not result.bad_files:
        _delete_other_models(learning)
    seconds = round(result.seconds + (adapted.seconds if adapted else 0), 3)
    return AdaptedScoreResult(**vars(replace(result, seconds=seconds)), adapted=adapted)


def _check_may_change(settings: ScoreSettings, stored: Manifest | None) -> None:
    """Before minutes of learning, and not after."""
    has_rows = stored and any(unit.rows for unit in OutputFolder(settings.output).parts())
    if stored and has_rows and settings.on_change == "refuse":
        was_adapted = f"/{MODELS_FOLDER}/" in stored.model.name
        change = "the catalog, the examples or a setting changed" if was_adapted else "they were made without --adapt"
        raise InputError(
            f"{settings.output} holds scores from a different run: {change}. Learn anew and bring them up to date "
            "with --on-change rescore, or use another --output."
        )


def _sound_inputs(settings: ScoreSettings, stored: Manifest | None) -> list[DescribedInput]:
    """A bad file is for the scoring to report."""
    inventory = Inventory(settings)
    inventory.identify(stored)
    inventory.describe(inventory.listed.keys())
    return [inventory.described[name] for name in inventory.listed if name not in inventory.problems]


def _estimate_with_learning(
    settings: ScoreSettings, learning: AdaptSettings, catalog: Catalog, files: list[DescribedInput]
) -> Estimate:
    """The encoder stands in for the student. A static one would be faster, and training on examples adds time."""
    texts = draw_texts(learning, files, catalog)
    languages = CorpusLanguages(texts, catalog)
    encoder = adapted_scorer(settings, languages.choose_encoder(learning.encoder).checkpoint.name, catalog)
    estimate = run_scoring(settings, encoder)
    assert isinstance(estimate, Estimate)
    passes = len(texts)
    training = choose_training(learning, catalog, len(texts))
    if training == "sure texts":
        passes += TRAINING_COST * SURE_TEXTS + len(texts)
    elif training == "neighbours":
        passes += TRAINING_COST * 2 * NEIGHBOUR_PAIRS + len(texts)
    seconds = passes / time_scorer(encoder, texts).documents_per_second
    teacher = teacher_for_languages(open_teacher(learning, catalog), languages, texts)
    if isinstance(teacher, ModelTeacher):
        asked = min(len(texts), TEACHER_ALONE_SAMPLE if settings.multi_label else usual_questions(catalog))
        label_share = 1 if settings.multi_label else min(1, LABELS_OFFERED / teacher.scorer.passes_per_text)
        seconds += asked * label_share / teacher.documents_per_second(texts)
    return replace(estimate, learning_seconds=seconds, expected_seconds=estimate.expected_seconds + seconds)


def _delete_other_models(learning: AdaptSettings) -> None:
    with cleaning_up(learning.output.parent):
        for entry in learning.output.parent.entries():
            if entry.location != learning.output:
                entry.location.delete_folder()
