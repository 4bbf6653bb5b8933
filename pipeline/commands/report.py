"""`tars report` describes an output folder on one page, picks documents to review, and estimates from an audit."""

from __future__ import annotations

import logging
import shlex
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pipeline.messages import counted
from pipeline.models.languages import language_warning
from pipeline.models.model import Model
from pipeline.progress import Progress
from pipeline.reports.audit.checking import Audit, check_audit
from pipeline.reports.audit.drawing import DrawnAudit
from pipeline.reports.audit.estimates import Estimates
from pipeline.reports.drift import Comparison, Drift
from pipeline.reports.no_label import NoLabelSample
from pipeline.reports.overview import Overview
from pipeline.reports.page import EXAMPLE_CHARACTERS, describe_scoring, render_page
from pipeline.reports.review import encode_review
from pipeline.reports.review_choice import DoubtfulChoice, RandomChoice, ReviewChoice, UsefulChoice
from pipeline.reports.shares import Indicators, TagShares
from pipeline.reports.statistics import ScoreStatistics
from pipeline.reports.stored import MOST_CELL_CHARACTERS, StoredOutput
from pipeline.reports.texts import FoundTexts, keys_of, read_texts
from pipeline.reports.trend import Trend, TrendCounts
from pipeline.results import Result
from pipeline.settings.reports import ReportSettings
from pipeline.storage.path import StoragePath
from pipeline.storage.result_files import check_result_file, write_result_file
from tars_model.adapt.leftovers import Leftover
from tars_model.decisions.scores import STATUS_NAMES
from tars_model.errors import InputError, listing

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class ReportResult(Result):
    """The result of `tars report`: the output's counts, an audit's estimates, and the files that were written."""

    output: str | None
    documents: int
    labels: dict[str, int]
    statuses: dict[str, int]
    # Documents that were scored and got no label.
    unlabelled: int
    # The largest groups of those, and of any with only a catch-all. They are found only for a page.
    no_label_groups: list[Leftover]
    never_chosen: list[str]
    together: list[tuple[str, str]]
    # Inputs whose example texts could not be read.
    missing_files: list[str]
    tagged: TagShares
    estimates: Estimates | None
    audit: Audit | None
    trend: Trend | None
    drift: Drift | None
    review: str | None
    review_rows: int
    pick: str | None

    def _by_label(self) -> pd.DataFrame:
        """Return each label's documents and share of the tags, and an audit's figures with their bounds."""
        frame = super()._by_label()
        frame["tagged"] = [self.tagged.shares.get(id_, 0.0) for id_ in frame.index]
        if found := self.estimates:
            for name, figures in {"share": found.shares, "precision": found.precision, "recall": found.recall}.items():
                for column, field in {name: "value", f"{name}_low": "low", f"{name}_high": "high"}.items():
                    frame[column] = [getattr(figures.get(id_), field, np.nan) for id_ in frame.index]
        return frame


def run_report(settings: ReportSettings) -> ReportResult:
    """Read an output a part at a time, and write its page, its review file, or both."""
    output = StoredOutput(settings.folder)
    other = StoredOutput(settings.against) if settings.against else None
    if settings.output:
        check_result_file(settings.output, "report")
    if settings.review:
        check_result_file(settings.review, "review file", output.input_files)
    indicators = Indicators(output.decider.catalog)
    by = TrendCounts(output, settings.by, indicators) if settings.by else None
    checked = check_audit(output, settings.checked, settings.inputs) if settings.checked else None
    choice = _review_choice(settings, len(output.decider.catalog))
    statistics = ScoreStatistics(output.decider, choice.picker if choice else None)
    comparison = Comparison(output, other) if other else None
    no_label = NoLabelSample()
    tagged = _read_parts(output, indicators, statistics, by, comparison, no_label if settings.output else None)
    trend = by.trend() if by else None
    drift = comparison.drift(statistics) if comparison else None
    drawn = DrawnAudit(output, statistics.counts, settings.review_rows) if settings.pick == "audit" else None

    shown = [statistics.surest, statistics.doubtful] if settings.output else []
    lengths = {key: EXAMPLE_CHARACTERS + 1 for picks in shown for key in keys_of(picks.kept)}
    lengths |= no_label.lengths
    if to_review := choice or drawn:
        lengths |= dict.fromkeys(keys_of(to_review.candidates), MOST_CELL_CHARACTERS)
    found = read_texts(output, lengths, settings.inputs)
    notices = [*_notices(output, other, found), *(checked.notices if checked else []), *(by.notices if by else [])]
    for notice in notices:
        log.warning("%s", notice)
    overview = Overview(
        catalog=output.decider.catalog,
        tagged=tagged,
        no_label_groups=no_label.groups(found.texts, tagged.none),
        estimates=checked.estimates if checked else None,
        audit=checked.audit if checked else None,
        trend=trend,
        command=f"tars report {shlex.quote(str(output.path))} --review audit.xlsx --pick audit",
    )
    if settings.output:
        title = settings.title or f"Tags in {output.path.name}"
        page = render_page(
            title, _facts(output), notices, statistics, found.texts, comparison, drift, overview=overview
        )
        write_result_file(settings.output, page.encode())
    review_rows = 0
    if settings.review and drawn:
        sheet = drawn.encode(found.texts, settings.review.name, checked.answers if checked else {})
        _write_review(settings.review, sheet, settings.overwrite)
        review_rows = drawn.draw.rows
    elif settings.review and choice:
        picks = _chosen(output, choice, found)
        _write_review(
            settings.review, encode_review(output, picks, found.texts, settings.review.name), settings.overwrite
        )
        review_rows = len(picks)
    ids = output.decider.catalog.ids
    return ReportResult(
        output=str(settings.output) if settings.output else None,
        documents=statistics.documents,
        labels=dict(zip(ids, statistics.counts.tolist(), strict=True)),
        statuses={name: count for name, count in zip(STATUS_NAMES, statistics.statuses.tolist(), strict=True) if count},
        unlabelled=statistics.unlabelled,
        no_label_groups=overview.no_label_groups,
        never_chosen=[ids[position] for position in statistics.never_chosen],
        together=[(ids[pair.first], ids[pair.second]) for pair in statistics.cooccurrences()],
        missing_files=found.missing,
        tagged=tagged,
        estimates=overview.estimates,
        audit=overview.audit,
        trend=trend,
        drift=drift,
        review=str(settings.review) if settings.review else None,
        review_rows=review_rows,
        pick=settings.pick if settings.review else None,
    )


def _read_parts(
    output: StoredOutput,
    indicators: Indicators,
    statistics: ScoreStatistics,
    by: TrendCounts | None,
    comparison: Comparison | None,
    no_label: NoLabelSample | None,
) -> TagShares:
    """Hand each part to all that count it, and return the shares of the tags."""
    counts = np.zeros(indicators.width, np.int64)
    with Progress("documents", output.documents) as progress:
        for unit in output.units:
            tags, carried = output.tags_with(unit, [by.stored_name] if by else [])
            statistics.add(tags, unit.file, unit.start)
            marks = indicators.of_tags(tags)
            counts += marks.sum(0)
            if no_label:
                no_label.add(unit.file, unit.start + marks[:, [-1]].nonzero()[0])
            if by:
                by.add(carried, marks)
            if comparison:
                comparison.add(unit, tags)
            progress.advance(unit.rows)
    return indicators.shares(statistics.scored, counts)


def _review_choice(settings: ReportSettings, labels: int) -> ReviewChoice | None:
    """Return the way to choose documents as they stream past. An audit is drawn afterwards, from their counts."""
    if not settings.review or settings.pick == "audit":
        return None
    if settings.pick == "useful":
        return UsefulChoice(settings.review_rows, Model.resolve(settings.encoder))
    if settings.pick == "random":
        return RandomChoice(settings.review_rows)
    return DoubtfulChoice(settings.review_rows, labels)


def _chosen(output: StoredOutput, choice: ReviewChoice, found: FoundTexts) -> np.ndarray:
    picks = choice.choose(found.texts)
    if not len(picks):
        cause = "its inputs are gone or have changed" if found.missing else "none of its documents has a score"
        raise InputError(
            f"{output.path} has no text to review: {cause}. Say where they are with --inputs, or score again."
        )
    return picks


def _write_review(file: StoragePath, data: bytes, overwrite: bool) -> None:
    if not overwrite and file.exists() and file.read() != data:
        raise InputError(
            f"{file} exists, and may hold someone's corrections. Name another --review file, "
            "or replace it with --overwrite."
        )
    write_result_file(file, data)


def _notices(output: StoredOutput, other: StoredOutput | None, found: FoundTexts) -> list[str]:
    """Return the warnings that stand at the top of the page."""
    notices = []
    for each in (output, other):
        if each and each.gap:
            mixed = ", some of them from an earlier model or catalog" if each.manifest.earlier else ""
            notices.append(f"{each.gap} The figures count only the documents that it holds{mixed}.")
    if warning := language_warning(output.manifest, output.tally.languages):
        notices.append(warning)
    if found.missing:
        notices.append(
            f"Example texts are missing for {counted(len(found.missing), 'input file')}, gone or changed since the "
            f"run: {listing(found.missing, 5)}. If the corpus has moved, say where to with --inputs."
        )
    return notices


def _facts(output: StoredOutput) -> dict[str, str]:
    """Return the page's table of how the output was made."""
    manifest = output.manifest
    settings = manifest.settings
    facts = describe_scoring(manifest.model, output.decider, settings["template"])
    if manifest.shortlist_model:
        facts["Shortlist"] = f"{counted(settings['shortlist'], 'label')}, picked by {manifest.shortlist_model}"
    if settings["top_k"]:
        facts["Kept scores"] = f"each document's best {settings['top_k']:,}"
    names = [record.name for record in manifest.inputs]
    return facts | {
        "Inputs": f"{counted(len(names), 'file')}: {listing(names, 3)}",
        "Text": ", ".join(settings["text_column"]) + (", in windows" if settings["long_text"] == "windows" else ""),
        "Device": ", ".join(f"{runtime['device']} in {runtime['dtype']}" for runtime in manifest.runtimes) or "none",
        "Finished": f"{output.finished:%Y-%m-%d %H:%M} UTC" if output.finished else "not yet",
    }
