"""Says why a job is not moving, and gives up on one that has had no worker for too long."""

import time
from logging import INFO, WARNING, getLogger

import ray

from pipeline.messages import counted, duration
from pipeline.runners.pools import Pool
from pipeline.runners.ray_internals import actors_of_this_job
from tars_model.errors import TarsError

FIRST_NOTICE_SECONDS = 60
LONGEST_SILENCE_SECONDS = 900
log = getLogger("tars")


class StallWatch:
    """A watch on the time since a pool last finished anything."""

    def __init__(self, actor_class: str, pool: Pool, most_wait: float) -> None:
        self.actor_class = actor_class
        self.pool = pool
        self.most_wait = most_wait
        self.reset()

    def reset(self) -> None:
        """Note that some work has just finished."""
        self.progressed = self.had_worker = time.monotonic()
        self.next_notice = self.progressed + FIRST_NOTICE_SECONDS

    def check(self) -> None:
        """Log why nothing has finished, if that is due, or raise after `most_wait` seconds with no worker."""
        now = time.monotonic()
        if now < min(self.next_notice, self.had_worker + self.most_wait):
            return
        ours = [actor for actor in actors_of_this_job() if self.actor_class in actor["ActorClassName"]]
        alive = sum(actor["State"] == "ALIVE" for actor in ours)
        if alive:
            self.had_worker = now
            level, why = INFO, f"{counted(alive, 'worker')} alive, on slow documents or slow storage."
        else:
            level, why = self._why_no_worker(ours)
        if now >= self.had_worker + self.most_wait and not alive:
            raise TarsError(
                f"Gave up after {duration(now - self.had_worker)} with no worker. {why} "
                "Finished work is kept: run the same command to carry on, or wait longer with --max-wait."
            )
        if now >= self.next_notice:
            silence = now - self.progressed
            self.next_notice = now + min(silence, LONGEST_SILENCE_SECONDS)
            log.log(level, "Nothing finished for %s. %s", duration(silence), why)

    def _why_no_worker(self, ours: list[dict]) -> tuple[int, str]:
        """Return a log level and the reason. A slow start is healthy, and is no warning."""
        total = ray.cluster_resources().get(self.pool.resource, 0)
        free = ray.available_resources().get(self.pool.resource, 0)
        need = f"Each worker needs {self.pool.each:g} {self.pool.resource}"
        if total < self.pool.each:
            return WARNING, f"{need}, and the cluster has {total:g}. Add nodes, or see `ray status` for why none come."
        if free < self.pool.each and not any(actor["Pid"] for actor in ours if actor["State"] != "DEAD"):
            return WARNING, f"{need}, and other work holds all but {free:g} of {total:g}. See `ray status`."
        if deaths := sum((actor["State"] == "DEAD") + int(actor["NumRestarts"]) for actor in ours):
            return WARNING, f"The workers are restarting after {counted(deaths, 'death')}; check their memory."
        return INFO, "The workers are still loading the model."
