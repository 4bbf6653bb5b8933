"""Shows progress as a bar on a terminal, and as occasional lines elsewhere, if the `tars` logger shows INFO."""

import logging
import sys
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

from pipeline.messages import duration

SECONDS_BETWEEN_LINES = 30
log = logging.getLogger("tars")


class Progress:
    """A display of how many things are done, how fast, and how long the rest will take."""

    def __init__(self, noun: str, total: int, done: int = 0) -> None:
        self.noun = noun
        self.total = total
        self.done = done
        self.done_before = done
        self.began: float | None = None
        self.opened = time.monotonic()
        self.latest = self.opened
        self.next_line = self.latest + SECONDS_BETWEEN_LINES / 3
        self.on_terminal = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
        self.bar = Bar(
            BarColumn(20),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
        )
        self.task = self.bar.add_task(f"{done:,}/{total:,} {noun}, starting", total=total, completed=done)

    def __enter__(self) -> Self:
        if self.on_terminal:
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.on_terminal:
            self.bar.stop()

    @property
    def rate(self) -> float:
        """Return how many are done a second, counted from the start of the first piece of work."""
        return 0.0 if self.began is None else (self.done - self.done_before) / max(self.latest - self.began, 1e-6)

    def restart(self, done: int) -> None:
        """Go back to `done`, and measure the rate afresh."""
        self.done = done
        self.done_before = done
        self.began = None

    def advance(self, count: int, took: float | None = None) -> None:
        """Add a piece of work that did `count` things in `took` seconds, or by default since the display opened."""
        self.done = self.done + count
        self.latest = time.monotonic()
        self.began = min(self.began or self.latest, self.opened if took is None else self.latest - took)
        line = f"{self.done:,}/{self.total:,} {self.noun}"
        if self.rate > 0:
            speed = f"{self.rate:,.1f} a second" if self.rate >= 1 else f"{duration(1 / self.rate)} each"
            line += f", {speed}, {duration((self.total - self.done) / self.rate)} left"
        if self.on_terminal:
            self.bar.update(self.task, completed=self.done, description=line)
        elif self.latest >= self.next_line:
            self.next_line = self.latest + SECONDS_BETWEEN_LINES
            log.info("%s", line)
