"""A student against its teacher, on the answers that it never saw."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import pyarrow as pa

from pipeline.commands.adapt.students import DualStudent, StudentTrainer
from pipeline.commands.adapt.teacher_labels import results_here
from pipeline.commands.adapt.teachers import Teacher
from pipeline.models.scorer import Scorer
from pipeline.models.timing import time_scorer
from pipeline.reports.training import AGAINST_TEACHER, training_pages
from tars_model.decisions.metrics import measure
from tars_model.decisions.tags import Tags
from tars_model.errors import listing

POOR_AGREEMENT = 0.8
RARE_LABEL = 10


def compare(
    trainer: StudentTrainer, teacher: Teacher | None, dual: DualStudent, student: Scorer, texts: pa.Array
) -> dict[str, Any]:
    """Some fields of the result, with `warnings`. `texts` are for timing."""
    settings = trainer.settings
    catalog = student.catalog
    held_out = dual.held_out
    fast = time_scorer(student, texts).documents_per_second
    report: dict[str, Any] = {
        "held_out": len(held_out),
        "student_documents_per_second": fast,
        "dtype": settings.dtype,
        "warnings": [],
    }
    if not (teacher and held_out):
        return report

    answers = pa.concat_tables(results_here(student, held_out.texts))
    chosen = Tags.of_documents(answers, student.decider).label_lists()
    metrics = measure(held_out.chosen, list(map(catalog.with_ancestors, chosen)), catalog.ids)
    has_several = settings.multi_label or len(catalog.tasks) > 1 or catalog.tree
    agreement = metrics.micro_f1 if has_several else metrics.accuracy
    slow = teacher.documents_per_second(texts)
    if settings.attach_report:
        for name, column in {"dataset": [0] * len(held_out), "text": held_out.texts, "true": held_out.chosen}.items():
            answers = answers.append_column(name, [column])
        pages = training_pages(answers, trainer.space, settings.output.name, [AGAINST_TEACHER], settings.threshold)
        trainer.run.log_pages(pages)
    trainer.run.add(0, {"agreement": agreement, "speedup": fast / slow})
    return report | {
        "agreement": agreement,
        "labels": asdict(metrics)["labels"],
        "never_chosen": metrics.never_chosen,
        "teacher_documents_per_second": slow,
        "speedup": fast / slow,
        # A student of the corpus is meant to differ from its teacher.
        "warnings": [] if "corpus" in dual.relied_on else _doubts(agreement, dual, catalog.ids),
    }


def _doubts(agreement: float, dual: DualStudent, ids: list[str]) -> list[str]:
    counts = Counter(label for labels in dual.taught.chosen for label in labels)
    warnings = []
    if agreement < POOR_AGREEMENT:
        warnings.append(
            f"Agreement with the teacher is poor ({agreement:.0%}). Try a larger sample for it or a larger --student, "
            "and compare both with `tars evaluate` before you rely on this student."
        )
    if rare := [id_ for position, id_ in enumerate(ids) if counts[position] < RARE_LABEL]:
        warnings.append(
            f"The teacher chose {listing(rare, 8)} fewer than {RARE_LABEL} times each, so the student hardly saw them. "
            "Try a larger sample for it, or other wordings."
        )
    return warnings
