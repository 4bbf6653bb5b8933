"""Foretells how long learning will take from a moment's timing of the models, and reports progress against that."""

import logging
import time
from functools import cached_property

import pyarrow as pa

from pipeline.commands.adapt.lesson import Lesson
from pipeline.commands.adapt.teachers import TIMING_SECONDS, ModelTeacher
from pipeline.messages import duration
from pipeline.models.timing import time_scorer
from tars_model.adapt.plan import total_cost
from tars_model.adapt.state import Facts
from tars_model.adapt.step import Step

# Training on a text costs as much as embedding so many.
TRAINING_COST = 5
# The work on arrays, and loading the models.
SECONDS_A_STEP = 0.7
log = logging.getLogger("tars")


class Forecast:
    """A forecast knows this machine's speed. It leaves out the wait for a language model, which it cannot time."""

    def __init__(self, lesson: Lesson) -> None:
        self.lesson = lesson
        self.texts = pa.array(lesson.sample.texts, pa.large_string())
        self.began: float | None = None

    @cached_property
    def _encoder_speed(self) -> float:
        return time_scorer(self.lesson.scorer(self.lesson.base), self.texts, TIMING_SECONDS).documents_per_second

    def seconds(self, facts: Facts, steps: list[Step]) -> float:
        """Return how long these steps should take."""
        cost = total_cost(steps, facts, self.lesson.recipe)
        seconds = SECONDS_A_STEP * len(steps) + (cost.embedded + TRAINING_COST * cost.trained) / self._encoder_speed
        if isinstance(teacher := self.lesson.teacher, ModelTeacher):
            seconds += cost.teacher_passes / teacher.passes_per_text / teacher.documents_per_second(self.texts)
        return seconds

    def report(self, facts: Facts, steps: list[Step]) -> None:
        """Log the step that begins, and the time so far beside the whole that is expected now."""
        if not log.isEnabledFor(logging.INFO):
            return
        left = self.seconds(facts, steps)
        if self.began is None:
            self.began = time.monotonic()
            log.info("Learning should take about %s on this machine.", duration(left))
        so_far = time.monotonic() - self.began
        log.info("%s (%s of about %s).", steps[0].doing, duration(so_far), duration(so_far + left))
