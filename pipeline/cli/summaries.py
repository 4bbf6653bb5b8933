"""What each command prints when it is done."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rich.filesize import decimal

from pipeline.cli.terminal import say, table
from pipeline.messages import METRIC_NAMES, counted, duration
from tars_model.errors import listing

if TYPE_CHECKING:
    from pipeline.commands.adapt.run import AdaptResult, DistillResult
    from pipeline.commands.calibrate import CalibrateResult
    from pipeline.commands.discover.run import DiscoverResult
    from pipeline.commands.evaluation_set import EvaluateResult
    from pipeline.commands.export import ExportResult
    from pipeline.commands.finetune import FinetuneResult
    from pipeline.commands.import_flair import ImportResult
    from pipeline.commands.model_run import ModelResult
    from pipeline.commands.predict import PredictResult
    from pipeline.commands.promote import PromoteResult, RollbackResult
    from pipeline.commands.report import ReportResult
    from pipeline.commands.score.estimate import Estimate
    from pipeline.reports.audit.checking import Audit
    from pipeline.reports.audit.estimates import Estimate as AuditEstimate
    from pipeline.reports.audit.estimates import Estimates
    from tars_model.decisions.metrics import LabelMetrics, Metrics

MOST_ROWS = 20
MOST_GROUPS = 10
# Agreement on fewer is mostly chance.
FEWEST_HELD_OUT = 10


def _more(total: int) -> None:
    if total > MOST_ROWS:
        say(f"and {total - MOST_ROWS:,} more labels, which --json lists")


def _name_never_chosen(ids: list[str]) -> None:
    if ids:
        say(f"No document got {listing(ids, MOST_ROWS)}.")


def show_scoring(result: Any) -> None:
    """Print what a scoring run or its dry run found."""
    if getattr(result, "dry_run", False):
        return _show_estimate(result)
    if getattr(result, "adapted", None):
        _show_learning(result.adapted, with_shares=False)  # the output's own shares follow
    if result.scored:
        speed = f"{result.documents_per_second:,.1f} a second once started"
        work = f"{counted(result.scored, 'document')} ({counted(result.pairs, 'pair')} computed)"
        say(f"Scored {work} in {duration(result.seconds)}, {speed}.")
        if result.passed_on is not None:
            say(f"The static stage passed {result.passed_on / result.scored:.1%} of them on to the encoder.")
    else:
        say("Nothing to score: the output is complete.")
    if result.documents:
        counts = list(result.labels.items())[:MOST_ROWS]
        table(["label", "documents", "share"], [(id_, f"{n:,}", f"{n / result.documents:.1%}") for id_, n in counts])
        _more(len(result.labels))
        _name_never_chosen(result.never_chosen)
    if result.unlabelled:
        say(f"No label: {counted(result.unlabelled, 'document')} ({result.unlabelled / result.documents:.1%}).")
    if result.statuses:
        say("Status: " + ", ".join(f"{count:,} {status}" for status, count in result.statuses.items()))
    say(f"Output: {result.output} ({counted(result.documents, 'document')})")


def _show_estimate(result: Estimate) -> None:
    say(f"Dry run: {counted(result.documents, 'document')} to score, {counted(result.pairs, 'pair')}.")
    if result.reused_pairs:
        say(f"Stored scores spare about {counted(result.reused_pairs, 'more pair')}.")
    if result.sampled:
        say(
            f"Expected time on this machine ({result.device}): {duration(result.expected_seconds)} after start-up, at "
            f"{result.documents_per_second:,.3f}".rstrip("0").rstrip(".")
            + f" documents a second in a sample of {result.sampled:,}."
        )
        if result.learning_seconds:
            say(f"That includes {duration(result.learning_seconds)} of learning. A cascade would score faster.")
        say(f"Expected output size: {decimal(result.output_bytes)}.")
    if result.suggestions:
        say("Faster, but approximate:")
        for command in result.suggestions:
            say(f"  {command}")


def show_discovery(result: DiscoverResult) -> None:
    """Print the groups' shares by status, the largest new groups, and what to do next."""
    texts = f"{counted(result.sample, 'text')} from {counted(result.documents, 'document')}"
    say(f"Sorted {texts} into {counted(len(result.groups), 'group')} in {duration(result.seconds)}.")
    shares: dict[str, list[float]] = {}
    for group in result.groups:
        shares.setdefault(group.status, []).append(group.share)
    table(["status", "groups", "share"], [(name, f"{len(own):,}", f"{sum(own):.1%}") for name, own in shares.items()])
    if new := [group for group in result.groups if group.status == "new"]:
        say("The largest new groups:")
        for group in new[:MOST_GROUPS]:
            say(f"  {group.share:5.1%}  {', '.join(group.phrases)}")
    if result.without_group:
        say(f"No group got {listing(result.without_group, MOST_ROWS)}.")
    if result.report:
        say(f"Map: {result.report}")
    say(f"Sheet: {result.output}. Correct its column label, then give it to `tars score --adapt` as --labels.")


def show_predictions(result: PredictResult) -> None:
    """Print each text with its scores."""
    for number, row in enumerate(result.predictions):
        say(("\n" if number else "") + row["text"] + ("" if row["status"] == "ok" else f" ({row['status']})"))
        if scores := row["scores"]:
            rows = [(s["label"], f"{s['score']:.4f}", "yes" if s["label"] in row["labels"] else "") for s in scores]
            table(["label", "score", "chosen"], rows[:MOST_ROWS])
            _more(len(rows))


def _show_model(result: ModelResult) -> None:
    say(f"Model: {result.output}")
    if result.version:
        say(f"Registered: models:/{result.registered_name}/{result.version}")
    say(f"MLflow run {result.run_id}. To see it: {result.mlflow_ui}")


def show_training(result: FinetuneResult) -> None:
    """Print how a training run went."""
    if result.trained:
        stop = ", stopping early" if result.stopped_early else ""
        say(
            f"Trained on {counted(result.examples, 'example')} for {counted(result.steps, 'step')} "
            f"in {duration(result.seconds)}{stop}."
        )
    else:
        say("Nothing to train: the output holds this very model.")
    if best := result.validation:
        figures = ", ".join(f"{words} {best[name]:.3f}" for name, words in METRIC_NAMES.items() if name in best)
        say(f"Best on {best['documents']:,} validation documents, at step {best['step']:,}: {figures}.")
    _show_model(result)


def show_import(result: ImportResult) -> None:
    """Print the tasks of an imported model."""
    say(
        f"Imported the {result.layout} layout."
        if result.trained
        else "Nothing to do: the output holds this very model."
    )
    for name, task in result.tasks.items():
        flags = f"--labels {result.output}/{task['catalog']}" + (" --multi-label" if task["multi_label"] else "")
        say(f"Task {name}, {counted(task['labels'], 'label')}: {flags}")
    _show_model(result)


def _show_labels(labels: dict[str, LabelMetrics], support: str, thresholds: dict[str, float] | None = None) -> None:
    """Print all labels of a small catalog, and of a large one the worst of those that occur."""
    shown = list(labels.items())
    if len(shown) > 2 * MOST_ROWS:
        shown = sorted((item for item in shown if item[1].support), key=lambda item: item[1].f1)[:MOST_ROWS]
    rows = [(id_, f"{m.precision:.3f}", f"{m.recall:.3f}", f"{m.f1:.3f}", f"{m.support:,}") for id_, m in shown]
    headings = ["label", "precision", "recall", "F1", support]
    if thresholds:
        table(
            [*headings, "threshold"],
            [(*row, f"{thresholds[row[0]]:g}" if row[0] in thresholds else "") for row in rows],
        )
    else:
        table(headings, rows)
    if len(shown) < len(labels):
        say(f"These have the lowest F1; --json lists all {len(labels):,} labels.")


def show_distillation(result: DistillResult) -> None:
    """Print how a student compares with its teacher."""
    _show_agreement(result)
    _show_labels(result.labels, "teacher's")
    _name_never_chosen(result.never_chosen)
    _show_speed(result)
    _show_model(result)


def show_adaptation(result: AdaptResult) -> None:
    """Print what a student learnt from, and what it makes of the corpus."""
    _show_learning(result, with_shares=True)
    _show_model(result)


def _show_learning(result: AdaptResult, with_shares: bool) -> None:
    say(f"Learnt from {counted(result.sample, 'text')}, relying on: {', '.join(result.relied_on)}.")
    if result.corpus_agreement is not None:
        say(f"The corpus alone agreed with {result.corpus_agreement:.0%} of the teacher's confident answers.")
    _show_agreement(result)
    for id_, share in list(result.shares.items())[:MOST_ROWS]:
        if with_shares:
            say(f"{id_}: {share:.1%}")
        elif share:
            say(f"{id_}:")
        for text in result.typical_texts[id_]:
            say(f"    {text[:110]}")
    _more(len(result.shares))
    if with_shares:
        _name_never_chosen([id_ for id_, share in result.shares.items() if not share])
    if result.no_label and (with_shares or result.no_label_groups):
        say(f"No label fits about {result.no_label:.1%}." + " Its largest groups:" * bool(result.no_label_groups))
        for group in result.no_label_groups:
            say(f"  {group.share:5.1%}  {', '.join(group.phrases)}")
    if result.confused:
        pairs = "; ".join(f"{first!r} and {second!r}" for first, second in result.confused[:MOST_ROWS])
        say(f"Hard to tell apart: {pairs}. Put what differs in their names, add examples, or merge them.")
    if result.static_agreement is not None:
        say(f"The static stage alone gave the encoder's labels on {result.static_agreement:.1%} of held-out texts.")
    _show_speed(result)


def _show_agreement(result: DistillResult) -> None:
    if result.agreement is not None and result.held_out >= FEWEST_HELD_OUT:
        say(f"Agreement with the teacher on {counted(result.held_out, 'held-out document')}: {result.agreement:.1%}.")
        say("That is not accuracy: the teacher makes mistakes too.")


def _show_speed(result: DistillResult) -> None:
    rate = f"{result.student_documents_per_second:,.1f} documents a second"
    where = "on this machine" if result.dtype in ("auto", "float32") else f"on this machine, in {result.dtype}"
    if result.speedup is None:
        return say(f"The {result.kind} student scores {rate} {where}.")
    say(
        f"The {result.kind} student is {result.speedup:,.1f} times as fast {where}: "
        f"{rate} against {result.teacher_documents_per_second:,.1f}."
    )


def show_evaluation(result: EvaluateResult) -> None:
    """Print a model's figures, for each label and in all."""
    _show_labels(result.labels, "support")
    _name_never_chosen(result.never_chosen)
    _show_tasks(result)
    shown = [name for name in METRIC_NAMES if name in result.intervals and (name != "mean_task_score" or result.tasks)]
    figures = ", ".join(f"{METRIC_NAMES[name]} {result.intervals[name]}" for name in shown)
    say(f"{counted(result.documents, 'document')}: {figures}. In brackets are 95% intervals.")
    if result.level_accuracy:
        levels = ", ".join(f"{accuracy:.3f}" for accuracy in result.level_accuracy)
        say(f"Hierarchical F1 {result.hierarchical_f1:.3f}. Accuracy by level, from the top: {levels}.")
    if result.by:
        rows = [
            (
                value or "(empty)",
                f"{m.documents:,}",
                *(f"{x:.3f}" for x in (m.accuracy, m.micro_f1, m.macro_f1, m.precision, m.coverage)),
            )
            for value, m in result.by.items()
        ]
        table(["value", "documents", "accuracy", "micro F1", "macro F1", "precision", "coverage"], rows)
    if result.coverage < 1 or result.no_label:
        _show_abstention(result)
    if result.shortlist_recall is not None:
        sizes = ", ".join(f"{size}: {recall:.3f}" for size, recall in result.shortlist_recall_by_size.items())
        say(f"Shortlist recall {result.shortlist_recall:.3f}. By size, {sizes}.")
    if result.report:
        say(f"Report: {result.report}")


def _show_tasks(result: Metrics) -> None:
    for name, task in result.tasks.items():
        say(f"Task {name}: {METRIC_NAMES[task.metric]} {task.value:.3f} on {counted(task.documents, 'document')}.")


def _show_abstention(result: Metrics) -> None:
    say(f"Precision {result.precision:.3f}, at a coverage of {result.coverage:.3f}.")
    if result.no_label:
        say(f"Of {counted(result.no_label, 'document')} that no label holds for, {result.no_label_right:,} got none.")


def show_calibration(result: CalibrateResult) -> None:
    """Print the thresholds and their cross-validated figures."""
    _show_labels(result.labels, "support", result.thresholds)
    _name_never_chosen(result.never_chosen)
    _show_tasks(result)
    say(
        f"Cross-validated on {counted(result.documents, 'document')}: "
        f"micro F1 {result.micro_f1:.3f}, macro F1 {result.macro_f1:.3f}."
    )
    _show_abstention(result)
    if result.target_precision:
        outcome = "is met, to within two points" if result.target_met else "cannot be met"
        say(f"The target of {result.target_precision:g} {outcome}.")
    if result.output:
        say(f"Catalog: {result.output}" + (". Score with --multi-label." if result.multi_label else ""))
    else:
        say("No catalog was written.")


def show_report(result: ReportResult) -> None:
    """Print a report's counts, and the files that were written."""
    say(
        f"{counted(result.documents, 'document')}, {result.unlabelled:,} with no label. "
        f"{counted(len(result.never_chosen), 'label')} never fired, "
        f"and {counted(len(result.together), 'pair')} always fired together."
    )
    _name_never_chosen(result.never_chosen)
    if result.drift and result.drift.common:
        say(f"Of {counted(result.drift.common, 'document')} in both, {result.drift.relabelled:,} have another label.")
    if result.tagged.none:
        say(f"{result.tagged.none:.1%} of the scored documents have no label, or only a catch-all.")
    if result.estimates and result.audit:
        _show_audit(result.estimates, result.audit, result.tagged.shares)
    if trend := result.trend:
        groups = counted(len(trend.groups), trend.period or "value")
        changes = counted(len(trend.changes), "change")
        say(f"By {trend.column}, in the tags as they are: {groups}, and {changes} larger than chance.")
        for change in trend.changes[:MOST_ROWS]:
            say(f"  {change.text}")
    if result.output:
        say(f"Report: {result.output}")
    rows = counted(result.review_rows, "document")
    if result.pick == "audit":
        say(f"Audit: {result.review} ({rows}). From the top, write ok, the right label or none under true_label.")
        say("Then give it to `tars report --checked`.")
    elif result.review:
        say(f"Review: {result.review} ({rows}). Correct its labels, then give it to `tars adapt --examples`.")


def _show_audit(estimates: Estimates, audit: Audit, tagged: dict[str, float]) -> None:
    def shown(estimate: AuditEstimate | None) -> str:
        return f"{estimate.value:.1%} ({estimate.low:.1%} to {estimate.high:.1%})" if estimate else ""

    figures = (estimates.shares, estimates.precision, estimates.recall)
    largest = sorted(estimates.shares, key=lambda id_: -estimates.shares[id_].value)
    rows = [(id_, f"{tagged.get(id_, 0):.1%}", *(shown(each.get(id_)) for each in figures)) for id_ in largest]
    table(["label", "tagged", "true share", "precision", "recall"], rows[:MOST_ROWS])
    _more(len(rows))
    say(f"Accuracy {shown(estimates.accuracy)}. No label fits {shown(estimates.none)}.")
    advice = f" Checking {audit.more_rows:,} more would halve them." if audit.more_rows else ""
    say(f"These are 95% intervals, from {audit.checked:,} of {counted(audit.documents, 'document')}.{advice}")


def show_export(result: ExportResult) -> None:
    """Print the exported file's rows and columns."""
    columns = listing(result.columns, 2 * MOST_ROWS)
    say(f"Wrote {counted(result.documents, 'document')} to {result.output}. Its columns: {columns}.")


def show_promotion(result: PromoteResult) -> None:
    """Print the decision, and the labels that got worse."""
    if result.worse_labels:
        say("Labels that got worse:")
        rows = [(w["label"], f"{w['holder_f1']:.3f}", f"{w['candidate_f1']:.3f}") for w in result.worse_labels]
        table(["label", "holder's F1" if result.holder_version else "F1 before", "candidate's F1"], rows[:MOST_ROWS])
        _more(len(rows))
    _name_never_chosen(result.never_chosen)
    say(result.reason)
    say(f"MLflow run {result.run_id}.")


def show_rollback(result: RollbackResult) -> None:
    """Print which version holds the alias now."""
    say(f"{result.name}@{result.alias} is back at version {result.version}, from version {result.previous_version}.")
