"""`tars evaluate`."""

from dataclasses import replace

from pipeline.commands.evaluation_set import EvaluateResult, EvaluationSet
from pipeline.settings.evaluation import EvaluateSettings
from pipeline.storage.result_files import check_page_file, write_result_file


def run_evaluation(settings: EvaluateSettings) -> EvaluateResult:
    if not settings.report:
        evaluation_set = EvaluationSet(settings, settings.by)
        return evaluation_set.evaluate(evaluation_set.scorer(settings.model))
    check_page_file(settings.report)
    evaluation_set = EvaluationSet(settings, settings.by)
    answers = evaluation_set.answers(scorer := evaluation_set.scorer(settings.model, with_scores=True))
    write_result_file(settings.report, evaluation_set.page(scorer, answers).encode())
    return replace(evaluation_set.evaluate(scorer, answers), report=str(settings.report))
