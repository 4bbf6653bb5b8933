"""`tars score --adapt`: learn once, keep the model in the output folder, and score with it on every later night."""

from dataclasses import dataclass, replace

from pipeline.commands.adapt.check import LABELS_OFFERED, usual_questions
from pipeline.commands.adapt.corpus import SURE_TEXTS, trains_on_corpus
from pipeline.commands.adapt.defaults import CorpusLanguages
from pipeline.commands.adapt.run import AdaptResult, adapt_to
from pipeline.commands.adapt.sample import draw_texts, read_examples
from pipeline.commands.adapt.teachers import ModelTeacher, open_teacher, teacher_for_languages
from pipeline.commands.score.estimate import Estimate
from pipeline.commands.score.inventory import Inventory
from pipeline.commands.score.result import ScoreResult
from pipeline.commands.score.run import run_scoring
from pipeline.inputs.base import DescribedInput
from pipeline.inputs.candidates import CandidateColumn
from pipeline.models.folder import ModelFolder
from pipeline.models.scorer import Scorer
from pipeline.models.timing import time_scorer
from pipeline.output.folder import OutputFolder
from pipeline.output.manifest import Manifest
from pipeline.settings.scoring import ScoreSettings
from pipeline.settings.training import TEACHER_ALONE_SAMPLE, AdaptSettings
from pipeline.storage.errors import cleaning_up
from tars_model import Catalog, InputError
from tars_model.fingerprints import fingerprint_json

MODELS_FOLDER = "_models"
# The teacher's answers, vectors and checkpoints, until the model is made.
LEARNING_FOLDER = "_learning"
# Training on a text costs as much as embedding so many.
TRAINING_COST = 4
# Those that decide what is learnt, and those that only the learning needs as well.
_DECISIVE = {
    *("encoder", "template", "multi_label", "tree", "text_column", "shortlist", "shortlist_model"),
    *("long_text", "max_length", "text_prompt", "label_prompt"),
}
_SHARED = {"inputs", "labels", "examples", "label_column", "none_label", "encoding", "threshold"}
_OF_THE_RUN = {"device", "dtype", "workers", "runner", "overwrite"}


@dataclass(frozen=True, kw_only=True)
class AdaptedScoreResult(ScoreResult):
    # None unless this very run learnt.
    adapted: AdaptResult | None


def run_adapted_scoring(settings: ScoreSettings) -> AdaptedScoreResult | Estimate:
    catalog = settings.catalog(without=settings.none_label)
    learning = _learning_settings(settings, catalog)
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
    result = run_scoring(settings, _scorer(settings, learning.output.uri, catalog))
    if isinstance(result, Estimate):
        return result
    if not result.outdated and not result.bad_files:
        _delete_other_models(learning)
    seconds = round(result.seconds + (adapted.seconds if adapted else 0), 3)
    return AdaptedScoreResult(**vars(replace(result, seconds=seconds)), adapted=adapted)


def _learning_settings(settings: ScoreSettings, catalog: Catalog) -> AdaptSettings:
    """The model's folder is named after what the user said. The corpus is left out, since it grows every night."""
    shared = {name: getattr(settings, name) for name in _DECISIVE | _SHARED | _OF_THE_RUN}
    learning = AdaptSettings.model_construct(
        **shared, teacher=settings.model, storage=settings.output / LEARNING_FOLDER, attach_report=settings.track
    )
    labels = sorted((label.id, label.name, label.task, label.description, label.parent) for label in catalog)
    examples = sorted(
        (each.text, sorted(catalog.ids[at] for at in each.labels)) for each in read_examples(learning, catalog)
    )
    key = fingerprint_json([settings.model, {name: shared[name] for name in _DECISIVE}, labels, examples])
    return learning.model_copy(update={"output": settings.output / MODELS_FOLDER / key[:16]})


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


def _scorer(settings: ScoreSettings, model: str, catalog: Catalog) -> Scorer:
    """The template and the shortlist are the teacher's."""
    return Scorer.resolve(
        replace(settings.scorer_options(model, settings.top_k), template=None, shortlist=None), catalog
    )


def _estimate_with_learning(
    settings: ScoreSettings, learning: AdaptSettings, catalog: Catalog, files: list[DescribedInput]
) -> Estimate:
    """The encoder stands in for the student. A static one would be faster, and training on examples adds time."""
    texts = draw_texts(learning, files, catalog)
    languages = CorpusLanguages(texts, catalog)
    encoder = _scorer(settings, languages.choose_encoder(learning.encoder).checkpoint.name, catalog)
    estimate = run_scoring(settings, encoder)
    assert isinstance(estimate, Estimate)
    passes = 2 * len(texts) + TRAINING_COST * SURE_TEXTS if trains_on_corpus(catalog, len(texts)) else len(texts)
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
