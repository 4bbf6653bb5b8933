"""`tars evaluate`."""

from dataclasses import replace

from pipeline.evaluation.exam import EvaluateResult, Exam
from pipeline.settings.evaluation import EvaluateSettings
from pipeline.storage.results import check_page_file, write_result_file


def run_evaluation(settings: EvaluateSettings) -> EvaluateResult:
    if not settings.report:
        exam = Exam(settings)
        return exam.sit(exam.scorer(settings.model))
    check_page_file(settings.report)
    exam = Exam(settings)
    answers = exam.answers(scorer := exam.scorer(settings.model, with_scores=True))
    write_result_file(settings.report, exam.page(scorer, answers).encode())
    return replace(exam.sit(scorer, answers), report=str(settings.report))
