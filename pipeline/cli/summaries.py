"""What each command prints when it is done."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rich.filesize import decimal

from pipeline.cli.terminal import say, table
from pipeline.progress import counted, duration

if TYPE_CHECKING:
    from pipeline.scoring.estimate import Estimate
    from pipeline.scoring.prediction import PredictResult

MOST_ROWS = 20


def _more(total: int) -> None:
    if total > MOST_ROWS:
        say(f"and {total - MOST_ROWS:,} more labels, which --json lists")


def show_scoring(result: Any) -> None:
    if getattr(result, "dry_run", False):
        return _show_estimate(result)
    if result.scored:
        speed = f"{result.documents_per_second:,.1f} a second once started"
        say(f"Scored {counted(result.scored, 'document')} in {duration(result.seconds)} ({speed}).")
    else:
        say("Nothing to score: the output is complete.")
    if result.labels:
        counts = list(result.labels.items())[:MOST_ROWS]
        table(["label", "documents", "share"], [(id_, f"{n:,}", f"{n / result.documents:.1%}") for id_, n in counts])
        _more(len(result.labels))
    if result.statuses:
        say("Status: " + ", ".join(f"{count:,} {status}" for status, count in result.statuses.items()))
    say(f"Output: {result.output} ({counted(result.documents, 'document')})")


def _show_estimate(result: Estimate) -> None:
    say(f"Dry run: {counted(result.documents, 'document')} to score, {counted(result.pairs, 'pair')}.")
    if result.sampled:
        say(
            f"Expected time on this machine ({result.device}): {duration(result.expected_seconds)} after start-up, at "
            f"{result.documents_per_second:,.3f}".rstrip("0").rstrip(".")
            + f" documents a second in a sample of {result.sampled:,}."
        )
        say(f"Expected output size: {decimal(result.output_bytes)}.")
    if result.suggestions:
        say("Faster, but approximate:")
        for command in result.suggestions:
            say(f"  {command}")


def show_predictions(result: PredictResult) -> None:
    for number, row in enumerate(result.predictions):
        say(("\n" if number else "") + row["text"] + ("" if row["status"] == "ok" else f" ({row['status']})"))
        if scores := row["scores"]:
            rows = [(s["label"], f"{s['score']:.4f}", "yes" if s["label"] in row["labels"] else "") for s in scores]
            table(["label", "score", "chosen"], rows[:MOST_ROWS])
            _more(len(rows))
