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

from pipeline.commands.model_run import ModelResult, make_and_register, open_storage
from pipeline.commands.teacher_labels import TeacherLabels, results_here, score_here, score_on_pool
from pipeline.inputs.base import Scope
from pipeline.inputs.catalogs import catalog_file
from pipeline.inputs.columns import require_text
from pipeline.inputs.reader import sample_texts
from pipeline.inputs.sources import find_inputs, name_inputs
from pipeline.messages import counted
from pipeline.models.folder import ModelFolder
from pipeline.models.model import Model
from pipeline.models.scorer import Scorer
from pipeline.models.timing import time_scorer
from pipeline.reports.training import AGAINST_TEACHER, training_pages
from pipeline.runners.training.trainer import Examples, TrainingSpec, check_trainable, train
from pipeline.settings.training import DistillSettings
from pipeline.storage.path import StoragePath
from pipeline.tracking.training_log import TrainingLog
from tars_model import Catalog, InputError, TarsError
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.checkpoints.trained_texts import write_trained_texts
from tars_model.classifiers.kinds import KINDS, kind_named, training_method_for
from tars_model.decisions.metrics import LabelMetrics, Metrics, measure
from tars_model.decisions.tags import Tags
from tars_model.errors import listing
from tars_model.fingerprints import fingerprint_json
from tars_model.tables.base import TableRequest
from tars_model.training.examples import LabelSpace

STUDENT_ARCHITECTURE = "dual"
FEWEST_DOCUMENTS = 10
HELD_OUT_SHARE = 0.15
MOST_HELD_OUT = 2000
LARGE_CATALOG = 50
LARGE_CATALOG_SHORTLIST = 10
POOR_AGREEMENT = 0.8
RARE_LABEL = 10

log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class DistillResult(ModelResult):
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
    catalog = settings.catalog().uncalibrated()
    # Any other --student names the encoder of a dual one.
    fitted_kind = {name: kind_named(name) for name in KINDS if kind_named(name).is_fitted_to_dual}.get(settings.student)
    sample, further = _draw(settings, settings.static_sample if fitted_kind else None)
    teacher = _teacher(settings, catalog)
    base = (
        Model.resolve(settings.encoder if fitted_kind else settings.student)
        .with_overrides(settings.overrides)
        .checkpoint
    )
    method = training_method_for(base, STUDENT_ARCHITECTURE)
    # --template is the teacher's. A student keeps its own, and stores it.
    space = LabelSpace([catalog], [settings.multi_label], method.template_for(base))
    check_trainable(base, space, method, settings.worker_options)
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
    description = teaching | chosen | {"student": settings.student if fitted_kind else method.architecture}
    description |= {
        "model_fingerprint": base.fingerprint,
        "static_sample_fingerprint": fingerprint_json(further.to_pylist()),
    }

    def make(location: StoragePath, run: TrainingLog, scratch: Path) -> tuple[Path, dict[str, Any]]:
        run.describe_sources(teacher=teacher.model.checkpoint.name, model=base.name, data=name_inputs(settings.inputs))
        # Kept after the run: the teacher's scores are the costly part, and serve any other student.
        scored = open_storage(settings.storage) / "teacher-scores" / fingerprint_json(teaching)[:16]
        whole = score_on_pool(teacher, sample, scored, settings.workers)
        if len(whole.examples) < FEWEST_DOCUMENTS:
            raise TarsError(f"The teacher scored only {len(whole.examples)} documents. Check it with `tars predict`.")
        held = min(MOST_HELD_OUT, int(HELD_OUT_SHARE * len(whole.examples)))
        held_out = whole[:held]
        taught = whole[held:]
        hyperparameters = method.choose_hyperparameters(base, len(taught.examples), student=True, **chosen)
        examples = Examples([taught.table()], len(taught.examples))
        spec = TrainingSpec(
            method=method,
            base=base,
            space=space,
            hyperparameters=hyperparameters,
            train=examples,
            validation=Examples([], 0),
        )
        # Kept too: it is the way to a static student, whether that is made now, after a stop, or next week.
        dual = ModelFolder(scored / f"dual-{fingerprint_json([base.fingerprint, asdict(hyperparameters)])[:16]}")
        if not dual.record():
            dual.install(train(spec, settings.worker_options, location, run, scratch).model, {})
        model = scratch / "student"
        if fitted_kind:
            log.info("The dual student scores %s, to teach the last one.", counted(len(further), "more document"))
            dual_student = teacher.with_model(Model(Checkpoint.open(dual.local_copy())))
            more = score_here(dual_student, further).examples
            fitted_kind.fit_to_dual(
                dual_student.load_on_driver().classifier, taught.examples + more, space, settings.seed, model
            )
        else:
            shutil.copytree(dual.local_copy(), model)
        write_trained_texts(model, [*taught.texts.to_pylist(), *further.to_pylist()], base.folder)
        student = teacher.with_model(Model(Checkpoint.open(model)))
        answers = pa.concat_tables(results_here(student, held_out.texts))
        chosen_now = Tags.of_documents(answers, student.decider).label_lists()
        metrics = measure(held_out.chosen, chosen_now, catalog.ids)
        report = _compare(teacher, student, taught, metrics, pa.concat_arrays([sample, further]))
        if settings.attach_report:
            for name, column in {"dataset": [0] * held, "text": held_out.texts, "true": held_out.chosen}.items():
                answers = answers.append_column(name, [column])
            run.log_pages(training_pages(answers, space, settings.output.name, [AGAINST_TEACHER], settings.threshold))
        run.add(hyperparameters.steps, {name: report[name] for name in ("agreement", "speedup")})
        return model, report

    made, report = make_and_register(settings, description, make, teacher.model, settings.storage)
    for warning in report.pop("warnings"):
        log.warning("%s", warning)
    report["labels"] = {id_: LabelMetrics(**figures) for id_, figures in report["labels"].items()}
    return DistillResult(**vars(made), **report)


def _draw(settings: DistillSettings, more: int | None) -> tuple[pa.Array, pa.Array]:
    """Texts for the teacher, and `more` for a static student. All differ, so none is both held out and seen."""
    request = TableRequest(tuple(settings.text_column[:1]), tuple(settings.text_column[1:]), settings.encoding)
    scope = Scope(output=settings.output, left_out=list(filter(None, [catalog_file(settings.labels)])))
    files = find_inputs(settings.inputs, request, scope)
    for file in files:
        require_text(file, settings.text_column)
    sample = pc.unique(sample_texts(files, settings.text_column, 2 * settings.sample, settings.seed))[: settings.sample]
    if len(sample) < FEWEST_DOCUMENTS:
        raise InputError(
            f"The sample of {name_inputs(settings.inputs)} has only {counted(len(sample), 'distinct text')}, "
            f"and a student needs at least {FEWEST_DOCUMENTS}. Check --text-column, or give more documents."
        )
    count = 0 if more is None else more + len(sample)
    further = pc.unique(sample_texts(files, settings.text_column, count, settings.seed + 1))
    return sample, further.filter(pc.invert(pc.is_in(further, sample)))[:more]


def _teacher(settings: DistillSettings, catalog: Catalog) -> Scorer:
    # The prompts are the student's.
    options = replace(settings.scorer_options(settings.teacher), overrides=settings.overrides.without_prompts)
    teacher = Scorer.resolve(options, catalog)
    if teacher.shortlist is None and teacher.model.kind.cost_grows_with_labels and len(catalog) > LARGE_CATALOG:
        log.info(
            "The teacher scores a shortlist of %s labels for each document; --shortlist %s has it score them all.",
            LARGE_CATALOG_SHORTLIST,
            len(catalog),
        )
        picker = Model.resolve(settings.shortlist_model).with_overrides(settings.overrides.without_prompts)
        teacher = replace(teacher, shortlist=LARGE_CATALOG_SHORTLIST, picker=picker)
    return teacher


def _compare(
    teacher: Scorer, student: Scorer, taught: TeacherLabels, metrics: Metrics, texts: pa.Array
) -> dict[str, Any]:
    catalog = teacher.catalog
    agreement = metrics.micro_f1 if teacher.rule.multi_label or len(catalog.tasks) > 1 else metrics.accuracy
    counts = Counter(label for labels in taught.chosen for label in labels)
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
        "sample": len(taught.examples) + metrics.documents,
        "held_out": metrics.documents,
        "agreement": agreement,
        "labels": asdict(metrics)["labels"],
        "never_chosen": metrics.never_chosen,
        "teacher_documents_per_second": slow,
        "student_documents_per_second": fast,
        "speedup": fast / slow,
        "warnings": warnings,
    }
