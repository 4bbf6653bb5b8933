"""`tars distill`: sample the corpus, have the teacher score it, train a student, and compare the two."""

from __future__ import annotations

import logging
import shutil
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.corpus.columns import require_text
from pipeline.corpus.files import find_inputs
from pipeline.corpus.sampling import sample_texts
from pipeline.distillation.lessons import Lesson, results_here, score_here, score_on_pool
from pipeline.models import Model
from pipeline.progress import counted
from pipeline.scoring.scorer import Scorer
from pipeline.scoring.timing import time_scorer
from pipeline.settings.shared import ScorerSettings
from pipeline.settings.training import STATIC, DistillSettings
from pipeline.storage.copies import catalog_file, load_catalog
from pipeline.storage.place import Place
from pipeline.tracking.training_log import TrainingLog
from pipeline.training.delivery import Delivered, deliver, open_storage
from pipeline.training.pages import AGAINST_TEACHER, attach_pages
from pipeline.training.run import own_template
from pipeline.training.stored_model_folder import model_folder
from pipeline.training.trainer import Course, Examples, check_trainable, train
from tars_model import Catalog, InputError, TarsError
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.errors import listing
from tars_model.fingerprints import fingerprint_json
from tars_model.metrics import LabelMetrics, Metrics, measure
from tars_model.tags import Tags
from tars_model.trained_texts import write_trained_texts
from tars_model.training.examples import LabelSpace
from tars_model.training.recipe import choose_recipe

FEWEST_DOCUMENTS = 10
HELD_OUT_SHARE, MOST_HELD_OUT = 0.15, 2000
LARGE_CATALOG, LARGE_CATALOG_SHORTLIST = 50, 10
POOR_AGREEMENT, RARE_LABEL = 0.8, 10

log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class DistillResult(Delivered):
    kind: str
    sample: int
    held_out: int
    # The share of held-out documents with the teacher's label; micro F1 if a document may have several.
    agreement: float
    labels: dict[str, LabelMetrics]
    teacher_documents_per_second: float
    student_documents_per_second: float
    speedup: float
    # Labels that the student gave no held-out document.
    never_chosen: list[str] = field(default_factory=list)


def run_distillation(settings: DistillSettings) -> DistillResult:
    catalog = load_catalog(settings.labels).uncalibrated()
    sample, further = _draw(settings)
    teacher = _teacher(settings, catalog)
    encoder = Model.resolve(settings.encoder if settings.student == STATIC else settings.student)
    base = encoder.read_with(settings.reading).checkpoint
    # --template is the teacher's. A student keeps its own, and stores it.
    space = LabelSpace([catalog], [settings.multi_label], own_template(base, "dual"))
    check_trainable(base, space, "dual", settings)
    teaching = {
        "sample": len(sample),
        "sample_fingerprint": fingerprint_json(sample.to_pylist()),
        "teacher_fingerprint": " ".join(model.fingerprint for model in teacher.checkpoints),
        "catalog_fingerprint": teacher.catalog.fingerprint,
        "template": teacher.template,
        "shortlist": teacher.shortlist,
        **settings.model_dump(include={"multi_label", "threshold", "long_text"}),
    }
    chosen = settings.model_dump(include={"seed", "epochs", "batch_size", "learning_rate", "layers"})
    description = teaching | chosen | {"student": STATIC if settings.student == STATIC else "dual"}
    description |= {
        "model_fingerprint": base.fingerprint,
        "static_sample_fingerprint": fingerprint_json(further.to_pylist()),
    }

    def make(place: Place, run: TrainingLog, scratch: Path) -> tuple[Path, dict[str, Any]]:
        run.describe_sources(teacher=teacher.model.checkpoint.name, model=base.name, data=", ".join(settings.inputs))
        # Kept after the run: the teacher's scores are the costly part, and serve any other student.
        scored = open_storage(settings) / "teacher-scores" / fingerprint_json(teaching)[:16]
        whole = score_on_pool(teacher, sample, scored, settings.workers)
        if len(whole.examples) < FEWEST_DOCUMENTS:
            raise TarsError(f"The teacher scored only {len(whole.examples)} documents. Check it with `tars predict`.")
        held = min(MOST_HELD_OUT, int(HELD_OUT_SHARE * len(whole.examples)))
        held_out, lesson = whole[:held], whole[held:]
        recipe = choose_recipe(base, len(lesson.examples), architecture="dual", student=True, **chosen)
        examples = Examples([lesson.table()], len(lesson.examples))
        course = Course(base=base, space=space, recipe=recipe, train=examples, validation=Examples([], 0))
        # Kept too: it is the way to a static student, whether that is made now, after a stop, or next week.
        dual = model_folder(scored / f"dual-{fingerprint_json([base.fingerprint, asdict(recipe)])[:16]}")
        if not dual.record():
            dual.install(train(course, settings, place, run, scratch).model, {})
        model = scratch / "student"
        if settings.student == STATIC:
            _make_static(_student(teacher, dual.path), lesson, further, space, settings.seed, model)
        else:
            shutil.copytree(dual.path, model)
        write_trained_texts(model, [*lesson.texts.to_pylist(), *further.to_pylist()], base.folder)
        student = _student(teacher, model)
        answers = pa.concat_tables(results_here(student, held_out.texts))
        chosen_now = Tags.of_documents(answers, student.decider).label_lists()
        metrics = measure(held_out.chosen, chosen_now, catalog.ids)
        report = _compare(teacher, student, lesson, metrics, pa.concat_arrays([sample, further]))
        if settings.attach_report:
            for name, column in {"dataset": [0] * held, "text": held_out.texts, "true": held_out.chosen}.items():
                answers = answers.append_column(name, [column])
            attach_pages(run, answers, space, settings.output.name, [AGAINST_TEACHER], settings.threshold)
        run.add(recipe.steps, {name: report[name] for name in ("agreement", "speedup")})
        return model, report

    delivered, report = deliver(settings, description, make, teacher.model)
    for warning in report.pop("warnings"):
        log.warning("%s", warning)
    report["labels"] = {id_: LabelMetrics(**figures) for id_, figures in report["labels"].items()}
    return DistillResult(**vars(delivered), **report)


def _draw(settings: DistillSettings) -> tuple[pa.Array, pa.Array]:
    """Texts for the teacher, and others for a static student. All differ, so none is both held out and seen."""
    files = find_inputs(settings.inputs, settings.output, settings.text_column, catalog_file(settings.labels))
    for file in files:
        require_text(file.schema, settings.text_column, file.path)
    sample = pc.unique(sample_texts(files, settings.text_column, 2 * settings.sample, settings.seed))[: settings.sample]
    if len(sample) < FEWEST_DOCUMENTS:
        names = ", ".join(str(Place.of(given)) for given in settings.inputs)
        raise InputError(
            f"The sample of {names} has only {counted(len(sample), 'distinct text')}, "
            f"and a student needs at least {FEWEST_DOCUMENTS}. Check --text-column, or give more documents."
        )
    count = settings.static_sample + len(sample) if settings.student == STATIC else 0
    further = pc.unique(sample_texts(files, settings.text_column, count, settings.seed + 1))
    return sample, further.filter(pc.invert(pc.is_in(further, sample)))[: settings.static_sample]


def _teacher(settings: DistillSettings, catalog: Catalog) -> Scorer:
    # The prompts are the student's.
    own: dict[str, Any] = {"model": settings.teacher, "text_prompt": None, "label_prompt": None}
    teacher = Scorer.resolve(ScorerSettings(**settings.subset(ScorerSettings) | own), catalog)
    if teacher.shortlist is None and teacher.model.checkpoint.card.kind == "pair" and len(catalog) > LARGE_CATALOG:
        log.info(
            "The teacher scores a shortlist of %s labels for each document; --shortlist %s has it score them all.",
            LARGE_CATALOG_SHORTLIST,
            len(catalog),
        )
        picker = Model.resolve(settings.shortlist_model).read_with(settings.reading.without_prompts)
        teacher = replace(teacher, shortlist=LARGE_CATALOG_SHORTLIST, picker=picker)
    return teacher


def _student(teacher: Scorer, folder: Path) -> Scorer:
    checkpoint = Checkpoint.open(folder)
    return replace(teacher, model=Model(checkpoint), picker=None, shortlist=None, template=checkpoint.card.template)


def _make_static(dual: Scorer, lesson: Lesson, further: pa.Array, space: LabelSpace, seed: int, folder: Path) -> None:
    from tars_model.training.static import fit_static

    log.info("The dual student scores %s, and the static one is fitted.", counted(len(further), "more document"))
    fit_static(dual.load_on_driver(), lesson.examples + score_here(dual, further).examples, space, seed, folder)


def _compare(teacher: Scorer, student: Scorer, lesson: Lesson, metrics: Metrics, texts: pa.Array) -> dict[str, Any]:
    catalog = teacher.catalog
    agreement = metrics.micro_f1 if teacher.rule.multi_label or len(catalog.tasks) > 1 else metrics.accuracy
    counts = Counter(label for labels in lesson.chosen for label in labels)
    warnings = []
    if agreement < POOR_AGREEMENT:
        warnings.append(
            f"Agreement with the teacher is poor ({agreement:.0%}). Try a larger --sample or --student, and compare "
            "both with `tars evaluate` before you rely on this student."
        )
    if rare := [id_ for position, id_ in enumerate(catalog.ids) if counts[position] < RARE_LABEL]:
        warnings.append(
            f"The teacher chose {listing(rare, 8)} fewer than {RARE_LABEL} times each, so the student hardly saw them. "
            "Try a larger --sample, or other wordings."
        )
    slow, fast = (time_scorer(scorer, texts).documents_per_second for scorer in (teacher, student))
    return {
        "kind": student.model.checkpoint.card.kind,
        "sample": len(lesson.examples) + metrics.documents,
        "held_out": metrics.documents,
        "agreement": agreement,
        "labels": asdict(metrics)["labels"],
        "never_chosen": metrics.never_chosen,
        "teacher_documents_per_second": slow,
        "student_documents_per_second": fast,
        "speedup": fast / slow,
        "warnings": warnings,
    }
