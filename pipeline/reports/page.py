"""Render a report as one self-contained page. The templates escape every value, and the page can load nothing."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import numpy as np
import pyarrow as pa

from pipeline.messages import counted
from pipeline.output.manifest import ModelRecord
from pipeline.reports.accuracy import Accuracy, AccuracyCounts
from pipeline.reports.branches import count_branches
from pipeline.reports.charts import best_scores_chart
from pipeline.reports.overview import Overview, share_in
from pipeline.reports.picks import ExamplePicker
from pipeline.reports.statistics import ScoreStatistics
from pipeline.reports.stored import DocumentKey
from pipeline.reports.texts import keys_of
from tars_model import Label
from tars_model.decisions.decider import Decider
from tars_model.decisions.metrics import LabelLists
from tars_model.decisions.scores import STATUS_NAMES
from tars_model.decisions.tags import Tags

if TYPE_CHECKING:
    from pipeline.reports.drift import Comparison, Drift

EXAMPLE_CHARACTERS = 280
MOST_LABEL_ROWS = 5000
SPARK_HEIGHT = 24
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


class QuotedText(NamedTuple):
    """A text that the page quotes, with its score and that of the runner-up."""

    text: str
    score: float
    rival: str | None
    rival_score: float


@dataclass(frozen=True)
class LabelRow:
    """What the page shows of one label."""

    label: Label
    documents: int
    threshold: float
    mean_score: float
    # The outlines of two histograms: where it was not chosen, and where it was.
    sparks: list[str]
    surest: list[QuotedText]
    doubtful: list[QuotedText]


def describe_scoring(model: ModelRecord | str, decider: Decider, template: str) -> dict[str, str]:
    """Return the facts at the top of a page: the model, the catalog, the template and the decision rule."""
    catalog = decider.catalog
    tasks = f" in {counted(len(catalog.tasks), 'task')}" if len(catalog.tasks) > 1 else ""
    calibrated = next((f", calibrated for {x.calibrated_for}" for x in catalog if x.calibrated_for), "")
    decisions = {task: _decision(decider, task) for task in catalog.tasks}
    decision, *others = set(decisions.values())
    if others:
        decision = "; ".join(f"for {task}, {own}" for task, own in decisions.items())
    return {
        "Model": model if isinstance(model, str) else f"{model}, a {model.kind} model",
        "Catalog": f"{counted(len(catalog), 'label')}{tasks} ({catalog.fingerprint[:8]}){calibrated}",
        "Template": template,
        "Decision": decision,
    }


def _decision(decider: Decider, task: str | None) -> str:
    """Say in words how a task chooses its labels."""
    catalog = decider.catalog
    thresholds = decider.thresholds[catalog.tasks[task]]
    lowest = thresholds.min()
    highest = thresholds.max()
    threshold = f"{lowest:.4g}" if lowest == highest else f"its threshold ({lowest:.4g} to {highest:.4g})"
    fallback = "".join(f", or else {catalog.ids[at]}" for at in decider.catch_alls if catalog.labels[at].task == task)
    if decider.task_types[task] == "multi":
        return f"every label that reaches {threshold}{fallback}"
    if catalog.tree:
        return f"the deepest node on the best path that reaches {threshold}" if highest else "the best leaf"
    choice = "the median grade" if task in catalog.scales else "the best label"
    return f"{choice}, if it reaches {threshold}{fallback}" if highest else choice


class EvaluationPage:
    """The page for results whose true labels are known. It takes them in batches, and keeps only what it shows."""

    def __init__(self, decider: Decider) -> None:
        self.statistics = ScoreStatistics(decider)
        self.counts = AccuracyCounts(decider)
        self.texts: dict[DocumentKey, str] = {}

    def add(self, tags: Tags, true: LabelLists, texts: pa.Array) -> None:
        """Take in the next documents."""
        statistics = self.statistics
        start = statistics.documents
        statistics.add(tags, start=start)
        self.counts.add(tags, true, texts)
        self.texts = {
            (file, row): self.texts[file, row] if row < start else texts[row - start].as_py().strip()
            for file, row in keys_of(statistics.surest.kept) + keys_of(statistics.doubtful.kept)
        }

    def render(self, title: str, facts: Mapping[str, str], notices: Sequence[str]) -> str:
        """Return the page's HTML."""
        return render_page(title, facts, notices, self.statistics, self.texts, accuracy=self.counts.accuracy())


def render_page(
    title: str,
    facts: Mapping[str, str],
    notices: Sequence[str],
    statistics: ScoreStatistics,
    texts: Mapping[DocumentKey, str],
    comparison: Comparison | None = None,
    drift: Drift | None = None,
    accuracy: Accuracy | None = None,
    overview: Overview | None = None,
) -> str:
    """Return the page's HTML. `texts` has the documents that it may quote."""
    labels = statistics.decider.catalog.labels
    # Labels that came closest first: another wording may be all that they need.
    silent = sorted(statistics.never_chosen, key=lambda at: -np.nan_to_num(statistics.best_scores[at], nan=-1))
    before = comparison.statistics if comparison else None
    return render_template(
        "page.html.jinja",
        title=title,
        facts=facts,
        notices=notices,
        statistics=statistics,
        statuses=dict(zip(STATUS_NAMES, statistics.statuses.tolist(), strict=True)),
        labels=labels,
        rows=_label_rows(statistics, texts),
        branches=count_branches(statistics.decider, statistics.counts),
        silent=silent,
        most_rows=MOST_LABEL_ROWS,
        cooccurrences=statistics.cooccurrences(),
        chart=best_scores_chart(statistics.best_histogram, before.best_histogram if before else None),
        before=before,
        captions=comparison and {x.id: x.caption for x in [*comparison.old.decider.catalog, *labels]},
        drift=drift,
        accuracy=accuracy,
        overview=overview,
        tasks=overview.tasks() if overview else [],
        texts=texts,
    )


def render_template(name: str, **values: Any) -> str:
    """Fill a page's template with the values, and with the style and the script that all pages share."""
    script = _asset("filter.js")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    shared = {"style": _asset("page.css"), "script": script, "script_hash": script_hash}
    return _UNPRINTABLE.sub("\ufffd", _templates().get_template(name).render(shared | values))


def _label_rows(statistics: ScoreStatistics, texts: Mapping[DocumentKey, str]) -> list[LabelRow]:
    surest, doubtful = (_examples(picks, texts, statistics) for picks in (statistics.surest, statistics.doubtful))
    rows = []
    commonest_first = np.argsort(-statistics.counts, kind="stable")[: np.count_nonzero(statistics.counts)]
    shown = commonest_first[:MOST_LABEL_ROWS].tolist()
    grades = [at for own in statistics.decider.catalog.scales.values() for at in own if at in shown]
    for at in [*(at for at in shown if at not in grades), *grades]:
        sure, unsure = ({example.text: example for example in found.get(at, [])} for found in (surest, doubtful))
        # A label with few documents shows each once, half of them on either side.
        sure = dict(islice(sure.items(), min(statistics.examples, -(-len(sure | unsure) // 2))))
        rows.append(
            LabelRow(
                statistics.decider.catalog.labels[at],
                int(statistics.counts[at]),
                float(statistics.decider.thresholds[at]),
                statistics.score_sums[at] / max(1, statistics.histograms[at, 1].sum()),
                [_outline(counts) for counts in statistics.histograms[at]],
                list(sure.values()),
                [example for text, example in unsure.items() if text not in sure][: statistics.examples],
            )
        )
    return rows


def _examples(
    picks: ExamplePicker, texts: Mapping[DocumentKey, str], statistics: ScoreStatistics
) -> dict[int, list[QuotedText]]:
    found = dict[int, list[QuotedText]]()
    labels = statistics.decider.catalog.labels
    for key, pick in zip(keys_of(picks.kept), picks.kept, strict=True):
        if key in texts:
            rival = labels[pick["rival"]].caption if pick["rival"] >= 0 else None
            found.setdefault(int(pick["label"]), []).append(
                QuotedText(texts[key], pick["score"], rival, pick["rival_score"])
            )
    return found


def _outline(counts: np.ndarray) -> str:
    """Return a histogram as an SVG path, a unit wide for each bin. A bin that is not empty is always visible."""
    tops = SPARK_HEIGHT - np.ceil(SPARK_HEIGHT * counts / max(1, counts.max())).astype(int)
    return f"M0 {SPARK_HEIGHT}{''.join(f'V{top}h1' for top in tops)}V{SPARK_HEIGHT}z"


def _asset(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text("utf-8")


def _share(value: float) -> str:
    return "<0.1%" if 0 < value < 0.0005 else f"{value:.1%}"


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "number": "{:,}".format,
        "share": _share,
        "score": lambda value: "" if np.isnan(value) else f"{value:.3f}",
        "counted": counted,
        "excerpt": lambda text: text[:EXAMPLE_CHARACTERS] + "…" * (len(text) > EXAMPLE_CHARACTERS),
    }
    templates.globals["share_in"] = share_in
    return templates
