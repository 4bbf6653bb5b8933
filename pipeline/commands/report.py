"""`tars report` describes an output folder on one page, and picks documents for a person to review."""

import logging
from dataclasses import dataclass

from pipeline.messages import counted
from pipeline.models.languages import language_warning
from pipeline.models.model import Model
from pipeline.progress import Progress
from pipeline.reports.drift import Comparison, Drift
from pipeline.reports.page import EXAMPLE_CHARACTERS, describe_scoring, render_page
from pipeline.reports.review import MOST_CELL_CHARACTERS, encode_review
from pipeline.reports.review_choice import DoubtfulChoice, RandomChoice, ReviewChoice, UsefulChoice
from pipeline.reports.statistics import ScoreStatistics
from pipeline.reports.stored import StoredOutput
from pipeline.reports.texts import FoundTexts, keys_of, read_texts
from pipeline.results import Result
from pipeline.settings.reports import ReportSettings
from pipeline.storage.result_files import check_result_file, write_result_file
from tars_model.decisions.scores import STATUS_NAMES
from tars_model.errors import InputError, listing

log = logging.getLogger("tars")


@dataclass(frozen=True, kw_only=True)
class ReportResult(Result):
    """The result of `tars report`: the output's counts, and the files that were written."""

    output: str | None
    documents: int
    labels: dict[str, int]
    statuses: dict[str, int]
    # Documents that were scored and got no label.
    unlabelled: int
    never_chosen: list[str]
    together: list[tuple[str, str]]
    # Inputs whose example texts could not be read.
    missing_files: list[str]
    drift: Drift | None
    review: str | None
    review_rows: int


def run_report(settings: ReportSettings) -> ReportResult:
    """Read an output a part at a time, and write its page, its review file, or both."""
    output = StoredOutput(settings.folder)
    other = StoredOutput(settings.against) if settings.against else None
    if settings.output:
        check_result_file(settings.output, "report")
    if settings.review:
        check_result_file(settings.review, "review file", output.input_files)
    choice = _review_choice(settings, len(output.decider.catalog)) if settings.review else None
    statistics = ScoreStatistics(output.decider, choice.picker if choice else None)
    comparison = Comparison(output, other) if other else None
    with Progress("documents", output.documents) as progress:
        for unit, tags in output:
            statistics.add(tags, unit.file, unit.start)
            if comparison:
                comparison.add(unit, tags)
            progress.advance(unit.rows)

    shown = [statistics.surest, statistics.doubtful] if settings.output else []
    lengths = {key: EXAMPLE_CHARACTERS + 1 for picks in shown for key in keys_of(picks.kept)}
    if choice:
        lengths |= dict.fromkeys(keys_of(choice.candidates), MOST_CELL_CHARACTERS)
    found = read_texts(output, lengths, settings.inputs)
    notices = _notices(output, other, found)
    drift = comparison.drift(statistics) if comparison else None
    for notice in notices:
        log.warning("%s", notice)
    if settings.output:
        page = render_page(
            f"Tags in {output.path.name}", _facts(output), notices, statistics, found.texts, comparison, drift
        )
        write_result_file(settings.output, page.encode())
    ids = output.decider.catalog.ids
    return ReportResult(
        output=str(settings.output) if settings.output else None,
        documents=statistics.documents,
        labels=dict(zip(ids, statistics.counts.tolist(), strict=True)),
        statuses={name: count for name, count in zip(STATUS_NAMES, statistics.statuses.tolist(), strict=True) if count},
        unlabelled=statistics.unlabelled,
        never_chosen=[ids[position] for position in statistics.never_chosen],
        together=[(ids[pair.first], ids[pair.second]) for pair in statistics.cooccurrences()],
        missing_files=found.missing,
        drift=drift,
        review=str(settings.review) if settings.review else None,
        review_rows=_write_review(settings, output, choice, found),
    )


def _review_choice(settings: ReportSettings, labels: int) -> ReviewChoice:
    if settings.pick == "useful":
        return UsefulChoice(settings.review_rows, Model.resolve(settings.encoder))
    if settings.pick == "random":
        return RandomChoice(settings.review_rows)
    return DoubtfulChoice(settings.review_rows, labels)


def _write_review(
    settings: ReportSettings, output: StoredOutput, choice: ReviewChoice | None, found: FoundTexts
) -> int:
    """Write the review file, if one is asked for, and return its number of rows."""
    if not (choice and settings.review):
        return 0
    picks = choice.choose(found.texts)
    if not len(picks):
        cause = "its inputs are gone or have changed" if found.missing else "none of its documents has a score"
        raise InputError(
            f"{output.path} has no text to review: {cause}. Say where they are with --inputs, or score again."
        )
    data = encode_review(output, picks, found.texts, settings.review.name)
    if not settings.overwrite and settings.review.exists() and settings.review.read() != data:
        raise InputError(
            f"{settings.review} exists, and may hold someone's corrections. Name another --review file, "
            "or replace it with --overwrite."
        )
    write_result_file(settings.review, data)
    return len(picks)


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
