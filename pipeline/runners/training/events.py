"""Shows what the first worker reports on the terminal, and logs it to MLflow."""

import logging
from collections.abc import Iterable
from typing import Any

from pipeline.progress import Progress
from pipeline.tracking.training_log import TrainingLog

log = logging.getLogger("tars")


class TrainingWatch:
    """The driver's view of a training run."""

    def __init__(self, progress: Progress, run: TrainingLog, steps: int) -> None:
        self.progress = progress
        self.run = run
        self.steps = steps
        # The step that the workers first started from.
        self.first_step: int | None = None

    def show(self, events: Iterable[dict[str, Any]]) -> None:
        """Show and log the first worker's events: its start, its steps and its validations."""
        for event in events:
            if "started" in event:
                self._show_start(event["step"])
            else:
                self._show_metrics(event)
        self.run.flush(now=False)

    def _show_start(self, step: int) -> None:
        self.progress.restart(step)
        if self.first_step is not None:
            log.warning("A worker was lost. Carrying on from step %s.", f"{step:,}")
            return
        self.first_step = step
        if step:
            log.info("Carrying on from the checkpoint at step %s.", f"{step:,}")

    def _show_metrics(self, event: dict[str, Any]) -> None:
        metrics = event["metrics"]
        if "seconds" in event:
            # One batch's loss is not shown: it is noisy, and a dual model's rises as its memory of examples fills.
            self.progress.advance(1, event["seconds"])
        else:
            log.info("Step %s: validation score %.3f.", f"{event['step']:,}", metrics["validation_score"])
        self.run.add(event["step"], metrics, self.steps)
