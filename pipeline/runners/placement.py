"""Decides whether a piece of work is done in this process or on Ray."""

from dataclasses import dataclass
from typing import Literal

from pipeline.runners.session import has_cluster

RunnerName = Literal["auto", "local", "ray"]


@dataclass(frozen=True)
class Placement:
    """The user's choice of where work runs: `--runner` and `--workers`."""

    runner: RunnerName
    workers: int | None

    def is_local(self, is_small: bool) -> bool:
        """Return whether to work in this process. `is_small` says that Ray would not earn back its start."""
        if self.runner != "auto":
            return self.runner == "local"
        return is_small and self.workers is None and not has_cluster()
