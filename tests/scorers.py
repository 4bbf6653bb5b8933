"""Scoring runs whose actors load their model in some special way."""

import ray

from pipeline.commands.score.run import run_scoring
from pipeline.models.scorer import Scorer
from pipeline.settings.scoring import ScoreSettings


class OnLogicalGpus(Scorer):
    """For GPUs that only Ray believes in."""

    def classifier(self, device, threads=None, local=None):
        holds_gpu = bool(local and ray.get_gpu_ids())  # only actors have their own copies
        assert device == ("cuda" if holds_gpu else "cpu")
        return super().classifier("cpu", threads, local)


def score_with(kind, inputs, labels, output, **given):
    settings = ScoreSettings.gather(inputs=inputs, labels=labels, output=output, track=False, **given)
    return run_scoring(settings, kind.resolve(settings.scorer_options(settings.model), settings.catalog()))
