"""Scoring runs whose actors load their model in some special way."""

from pipeline.commands.score.run import run_scoring
from pipeline.models.scorer import Scorer
from pipeline.settings.scoring import ScoreSettings


class OnLogicalGpus(Scorer):
    """For GPUs that only Ray believes in."""

    def classifier(self, device, threads=None, local=None):
        assert device == ("cuda" if local else "cpu")  # only actors have their own copies
        return super().classifier("cpu", threads, local)


def score_with(kind, inputs, labels, output, **given):
    settings = ScoreSettings.gather(inputs=inputs, labels=labels, output=output, track=False, **given)
    return run_scoring(settings, kind.resolve(settings.scorer_options(settings.model), settings.catalog()))
