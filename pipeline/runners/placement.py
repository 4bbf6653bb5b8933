"""Whether a piece of work is done in this process or on Ray."""

from dataclasses import dataclass
from typing import Literal

from pipeline.runners.session import has_cluster

RunnerName = Literal["auto", "local", "ray"]


@dataclass(frozen=True)
class Placement:
    runner: RunnerName
    workers: int | None

    def is_local(self, is_small: bool) -> bool:
        """`is_small` says that Ray would not earn back the time that it takes to start."""
        if self.runner != "auto":
            return self.runner == "local"
        return is_small and self.workers is None and not has_cluster()
