"""A student against its teacher: its speed, and its agreement on the answers that it never saw."""

from collections import Counter
from dataclasses import asdict, replace
from typing import Any

import pyarrow as pa

from pipeline.commands.adapt.answers import tag_on_driver
from pipeline.commands.adapt.lesson import Lesson
from pipeline.commands.adapt.teachers import TIMING_SECONDS
from pipeline.models.timing import time_scorer
from pipeline.reports.training import AGAINST_TEACHER, training_pages
from pipeline.tracking.training_log import TrainingLog
from tars_model.adapt.state import State
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.decisions.metrics import measure
from tars_model.decisions.tags import Tags
from tars_model.errors import listing

POOR_AGREEMENT = 0.8
# An agreement on fewer texts is mostly chance, and a student hardly sees a label that has fewer.
FEWEST_TEXTS = 10


def compare(lesson: Lesson, learnt: State, model: Checkpoint, run: TrainingLog) -> dict[str, Any]:
    """Return the result's fields on speed and agreement."""
    settings = lesson.settings
    catalog = lesson.catalog
    student = replace(lesson.scorer(model), dtype=settings.dtype)
    # The teacher's answers always have a label, so the student's must too.
    student = replace(student, rule=replace(student.rule, force_label=True))
    timed = pa.array([*learnt.texts, *learnt.further_texts], pa.large_string())
    student_speed = time_scorer(student, timed, TIMING_SECONDS).documents_per_second
    dtype = student.on_driver.classifier(student.on_driver.device).runtime.dtype
    figures = {"held_out": len(learnt.held_out), "student_documents_per_second": student_speed, "dtype": dtype}
    if not (lesson.teacher and learnt.held_out):
        return figures

    texts = [answer.example.text for answer in learnt.held_out]
    teachers = [answer.chosen for answer in learnt.held_out]
    results = tag_on_driver(student, texts)
    students = [catalog.with_ancestors(own) for own in Tags.of_documents(results, student.decider).label_lists()]
    metrics = measure(teachers, students, catalog.ids)
    has_several = student.decider.multi_label or len(catalog.tasks) > 1 or catalog.tree
    agreement = metrics.micro_f1 if has_several else metrics.accuracy
    teacher_speed = lesson.teacher.documents_per_second(timed)
    if settings.attach_report:
        for name, column in {"dataset": [0] * len(texts), "text": texts, "true": teachers}.items():
            results = results.append_column(name, [column])
        pages = training_pages(results, lesson.space, settings.output.name, [AGAINST_TEACHER], settings.threshold)
        run.log_pages(pages)
    run.add(0, {"agreement": agreement, "speedup": student_speed / teacher_speed})
    return figures | {
        "agreement": agreement,
        "labels": asdict(metrics)["labels"],
        "never_chosen": metrics.never_chosen,
        "teacher_documents_per_second": teacher_speed,
        "speedup": student_speed / teacher_speed,
    }


def doubts(lesson: Lesson, learnt: State, agreement: float | None) -> list[str]:
    """Return a warning for each reason to check the student before relying on it."""
    warnings = []
    if learnt.disagreeing and lesson.recipe.rely_on != "teacher":
        outcome = "So the student learnt from the teacher"
        if lesson.recipe.rely_on == "corpus":
            outcome = "Check the result with `tars evaluate`"
        advice = "" if lesson.examples else " A few --examples of each label would help most."
        warnings.append(
            f"The corpus's clusters agree with only {learnt.corpus_agreement:.0%} of the teacher's confident answers, "
            f"as they do where labels are not topics. {outcome}.{advice}"
        )
    if learnt.inferred:  # such a student is meant to differ from its teacher
        return warnings
    if agreement is not None and agreement < POOR_AGREEMENT and len(learnt.held_out) >= FEWEST_TEXTS:
        warnings.append(
            f"The student learnt from the teacher alone, yet repeats only {agreement:.0%} of its answers. Try a larger "
            "sample for the teacher or a larger --student, and compare both with `tars evaluate`."
        )
    counts = Counter(label for answer in learnt.answers for label in answer.chosen)
    counts.update(label for example in learnt.examples for label in example.labels)
    if rare := [id_ for position, id_ in enumerate(lesson.catalog.ids) if counts[position] < FEWEST_TEXTS]:
        warnings.append(
            f"The teacher chose {listing(rare, 8)} fewer than {FEWEST_TEXTS} times each, so the student hardly saw "
            "them. Try a larger sample for it, or other wordings."
        )
    return warnings
