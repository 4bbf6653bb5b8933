"""Run `tars evaluate`."""

from dataclasses import replace

from pipeline.commands.evaluation_set import EvaluateResult, EvaluationSet
from pipeline.settings.evaluation import EvaluateSettings
from pipeline.storage.result_files import check_result_file, write_result_file


def run_evaluation(settings: EvaluateSettings) -> EvaluateResult:
    """Measure a model on labelled rows, and write the page if one is asked for."""
    report = settings.report
    if report:
        check_result_file(report, "report")
    evaluation_set = EvaluationSet(settings, settings.catalog(without=settings.none_label), settings.by)
    scorer = evaluation_set.scorer(settings.model, with_scores=bool(report))
    result, _, page = evaluation_set.evaluate(scorer, with_page=bool(report))
    if report:
        write_result_file(report, page.encode())
        return replace(result, report=str(report))
    return result
