"""Says why a job is not moving. Only one with no worker at all is ever given up on."""

import logging
import time
from collections import Counter

import ray

from pipeline.messages import counted, duration
from pipeline.runners.pools import Pool
from pipeline.runners.ray_internals import actors_of_this_job
from tars_model.errors import TarsError

FIRST_NOTICE_SECONDS = 60
LONGEST_SILENCE_SECONDS = 900
log = logging.getLogger("tars")


class StallWatch:
    def __init__(self, actor_class: str, pool: Pool, most_wait: float) -> None:
        self.actor_class = actor_class
        self.pool = pool
        self.most_wait = most_wait
        self.reset()

    def reset(self) -> None:
        self.progressed = self.had_worker = time.monotonic()
        self.next_notice = self.progressed + FIRST_NOTICE_SECONDS

    def check(self) -> None:
        now = time.monotonic()
        if now < min(self.next_notice, self.had_worker + self.most_wait):
            return
        ours = [actor for actor in actors_of_this_job() if self.actor_class in actor["ActorClassName"]]
        alive = sum(actor["State"] == "ALIVE" for actor in ours)
        if alive:
            self.had_worker = now
        elif now >= self.had_worker + self.most_wait:
            raise TarsError(
                f"Gave up after {duration(now - self.had_worker)} with no worker. {self._why_none(ours)} "
                "Finished work is kept: run the same command to carry on, or wait longer with --max-wait."
            )
        if now >= self.next_notice:
            silence = now - self.progressed
            self.next_notice = now + min(silence, LONGEST_SILENCE_SECONDS)
            why = (
                f"{counted(alive, 'worker')} alive, on slow documents or slow storage."
                if alive
                else self._why_none(ours)
            )
            log.log(logging.INFO if alive else logging.WARNING, "Nothing finished for %s. %s", duration(silence), why)

    def _why_none(self, ours: list[dict]) -> str:
        resource, each = ("GPU", self.pool.gpus) if self.pool.gpus else ("CPU", self.pool.cpus)
        total, free = (amounts.get(resource, 0) for amounts in (ray.cluster_resources(), ray.available_resources()))
        deaths = Counter(actor["State"] for actor in ours)["DEAD"] + sum(int(actor["NumRestarts"]) for actor in ours)
        need = f"Each worker needs {each:g} {resource}"
        if total < each:
            return f"{need}, and the cluster has {total:g}. Add nodes, or see `ray status` for why none arrive."
        if any(actor["Pid"] for actor in ours if actor["State"] != "DEAD") or free >= each:
            return f"The workers are loading the model, and have died {counted(deaths, 'time')}; check their memory."
        return f"{need}, and other work holds all but {free:g} of the cluster's {total:g}. See `ray status`."
