"""`tars adapt` and `tars distill`: prepare a lesson, take the planned steps, and save the student."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.commands.adapt.cache import Cache
from pipeline.commands.adapt.comparison import compare, doubts
from pipeline.commands.adapt.embedder import Embedder
from pipeline.commands.adapt.findings import Findings, examine
from pipeline.commands.adapt.forecast import Forecast
from pipeline.commands.adapt.growth import PROFILED_TEXTS, CorpusProfile, centroid_of
from pipeline.commands.adapt.lesson import Lesson
from pipeline.commands.adapt.sample import find_corpus
from pipeline.commands.adapt.services import CachedServices
from pipeline.commands.model_run import ModelResult, Tracking, make_and_register, open_storage, with_model_rules
from pipeline.inputs.base import DescribedInput
from pipeline.inputs.sources import name_inputs
from pipeline.models.folder import ModelFolder
from pipeline.runners.training.trainer import check_trainable
from pipeline.settings.training import AdaptSettings, DistillSettings
from pipeline.storage.path import StoragePath
from pipeline.tracking.training_log import TrainingLog
from tars_model.adapt.plan import learn
from tars_model.adapt.recipe import Recipe
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.checkpoints.trained_texts import write_trained_texts
from tars_model.decisions.metrics import LabelMetrics
from tars_model.engines.runtime import Dtype

SOURCES = ("names", "descriptions", "examples", "corpus", "teacher")
USUAL_RECIPE = Recipe()
log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class DistillResult(ModelResult):
    """A result that says what a student learnt from, and how it compares with its teacher."""

    kind: str
    sample: int
    held_out: int
    # The share of held-out documents with the teacher's label; micro F1 if a document may have several.
    # This and the teacher's other figures are None where there is no teacher.
    agreement: float | None = None
    labels: dict[str, LabelMetrics] = field(default_factory=dict)
    teacher_documents_per_second: float | None = None
    student_documents_per_second: float
    speedup: float | None = None
    # The arithmetic in which the student was timed.
    dtype: str = "auto"
    # Labels that the student gave no held-out document.
    never_chosen: list[str] = field(default_factory=list)
    # Some of SOURCES.
    relied_on: list[str] = field(default_factory=lambda: ["teacher"])
    # How often the corpus alone gave the teacher's confident label, and a static stage the dual one's.
    corpus_agreement: float | None = None
    static_agreement: float | None = None
    # The share of the held-out texts that a cascade's static stage passed on to its encoder.
    passed_on: float | None = None
    # How long each kind of step took.
    step_seconds: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class AdaptResult(DistillResult, Findings):
    """A result that adds what the student makes of the corpus."""


def run_distillation(settings: DistillSettings) -> DistillResult:
    """Make a student from the teacher's answers alone."""
    settings = with_model_rules(settings)
    student = {name: getattr(settings, name) for name in ("student", "sample")}
    student |= {"static_sample": None, "encoder": None}
    if not settings.names_encoder_as_student:
        student |= {"static_sample": settings.static_sample, "encoder": settings.encoder}
    adapting = AdaptSettings.sharing(settings, rely_on="teacher", teacher_sample=settings.sample, **student)
    lesson = Lesson.prepare(adapting, settings.plain_catalog(), find_corpus(adapting), USUAL_RECIPE, adapting.dtype)
    return make_student(lesson, "required", trains_on_sample=True)


def run_adaptation(settings: AdaptSettings, recipe: Recipe = USUAL_RECIPE) -> AdaptResult:
    """Make a student from the corpus, the labels' names and any examples."""
    settings = with_model_rules(settings)
    return adapt_to(prepare_lesson(settings, find_corpus(settings), recipe), "required")


def prepare_lesson(settings: AdaptSettings, files: Sequence[DescribedInput], recipe: Recipe = USUAL_RECIPE) -> Lesson:
    """Return the lesson of `adapt`, with the models and the arithmetic that suit this corpus and machine."""
    catalog = settings.catalog(without=settings.none_label)
    # Stored vectors are filed by their arithmetic, so they are looked for in the one that made them.
    dtype: Dtype = "fastest" if settings.dtype == "auto" and not settings.vectors else settings.dtype
    return Lesson.prepare(settings, catalog, files, recipe, dtype).suited_to_languages()


def adapt_to(lesson: Lesson, tracking: Tracking, notes: dict[str, str] | None = None) -> AdaptResult:
    """Make a student, and see what it makes of the corpus. `notes` go into the student's record."""
    made = make_student(lesson, tracking, notes=notes)
    saved = Checkpoint.open(ModelFolder(lesson.settings.output).local_copy())
    embedder = Embedder(lesson, Cache(open_storage(lesson.settings.storage)))
    return AdaptResult(**vars(made), **vars(examine(lesson.scorer(saved), lesson.sample.documents, embedder)))


def make_student(
    lesson: Lesson, tracking: Tracking, trains_on_sample: bool = False, notes: dict[str, str] | None = None
) -> DistillResult:
    """Learn, save and register a student, unless the output holds it already.

    `trains_on_sample` counts the sample's texts among those that `evaluate` warns of, beside the examples.
    """
    settings = lesson.settings
    if lesson.recipe.rely_on != "teacher":
        lesson.origin.require_embeddings("--student")
    check_trainable(lesson.base, lesson.space, lesson.method, settings.worker_options)
    cache = Cache(open_storage(settings.storage))

    def make(location: StoragePath, run: TrainingLog, scratch: Path) -> tuple[Path, dict[str, Any]]:
        run.describe_sources(model=lesson.base.name, data=name_inputs(settings.inputs))
        if lesson.teacher:
            run.describe_sources(teacher=lesson.teacher.name)
        services = CachedServices(lesson=lesson, cache=cache, location=location, run=run, scratch=scratch)
        learnt = learn(lesson.first_state, services, lesson.recipe, watcher=Forecast(lesson).report)
        folder = scratch / "student"
        if learnt.student:
            folder.mkdir()
            student = learnt.student.save(learnt.model, lesson.space, folder)
        else:  # the trained model is an entry of the cache, which must stay as it is
            student = Checkpoint.open(shutil.copytree(learnt.model.folder, folder))
        trained = [example.text for example in lesson.examples]
        if trains_on_sample:
            trained += [*(learnt.texts[row] for row in learnt.taught), *learnt.further_texts]
        write_trained_texts(folder, trained, lesson.base.folder)

        given = {"descriptions": "description" in lesson.catalog.hints, "examples": bool(lesson.examples)}
        report = compare(lesson, learnt, student, run)
        if lesson.recipe.rely_on != "teacher":
            centroid = centroid_of(services.embed(learnt.model, lesson.sample.texts[:PROFILED_TEXTS]))
            report["corpus"] = CorpusProfile(lesson.documents, lesson.sample.is_full, centroid)._asdict()
        return folder, report | {
            "kind": student.card.kind,
            "sample": len(learnt.texts) if learnt.inferred else len(learnt.taught) + len(learnt.held_out),
            "relied_on": [source for source in SOURCES if source in learnt.relied_on or given.get(source)],
            "corpus_agreement": learnt.corpus_agreement,
            "static_agreement": learnt.static_agreement,
            "passed_on": learnt.student.passed_on if student.card.kind == "cascade" and learnt.student else None,
            "step_seconds": learnt.seconds,
            "warnings": doubts(lesson, learnt, report.get("agreement")),
        }

    # A first promotion measures the student against this model.
    origin = lesson.teacher.model if lesson.teacher and lesson.teacher.model else lesson.origin
    description = lesson.describe() | (notes or {})
    made, report = make_and_register(settings, description, make, origin, settings.storage, tracking)
    cache.trim()
    for warning in report.pop("warnings"):
        log.warning("%s", warning)
    report.pop("corpus", None)
    report["labels"] = {id_: LabelMetrics(**figures) for id_, figures in report.get("labels", {}).items()}
    return DistillResult(**vars(made), **report)
