"""Render the evaluation page of a training run."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.reports.page import EvaluationPage, describe_scoring
from tars_model.checkpoints.card import ModelCard
from tars_model.decisions.decider import Decider
from tars_model.decisions.rule import DecisionRule
from tars_model.decisions.tags import Tags
from tars_model.training.examples import LabelSpace

AGAINST_TEACHER = "The true labels here are the teacher's, on documents that the student was not trained on."
ON_TRAINING_ROWS = (
    "Nothing was held out, so these are examples that the model was trained on. They show whether it could learn "
    "them, and not how good it is. For that, run tars evaluate --report on other rows."
)


def training_pages(
    answers: pa.Table,
    space: LabelSpace,
    model: str,
    notices: list[str],
    threshold: float | None = None,
    card: ModelCard | None = None,
) -> Iterator[tuple[str, str]]:
    """Yield a file name and a page for each dataset. `answers` has results, `dataset`, `text` and `true`.

    `card` is that of the model, where its own rule decided the answers.
    """
    for dataset, catalog in enumerate(space.catalogs):
        if len(own := answers.filter(pc.field("dataset") == dataset)):
            rule = DecisionRule(multi_label=space.multi_label[dataset], threshold=threshold)
            decider = Decider(catalog, rule.for_model(card, catalog, space.template) if card else rule)
            page = EvaluationPage(decider)
            page.add(Tags.of_documents(own, decider), own["true"].to_pylist(), own["text"])
            html = page.render(f"Training of {model}", describe_scoring(model, decider, space.template), notices)
            yield f"report-{dataset + 1}.html" if dataset else "report.html", html
