"""Starts a model in an actor, on whichever node that is placed."""

from __future__ import annotations

import os
from dataclasses import dataclass

from pipeline.models.scorer import Scorer
from pipeline.runners.pools import Pool
from pipeline.runners.shipping import ShippedModel
from tars_model import EncodedCatalog
from tars_model.classifiers.tagger import Tagger
from tars_model.engines.runtime import Device


@dataclass(frozen=True)
class ActorConfig:
    """Everything that an actor needs to start scoring."""

    scorer: Scorer
    encoded: EncodedCatalog
    models: list[ShippedModel]
    pool: Pool

    @classmethod
    def pack(cls, scorer: Scorer, encoded: EncodedCatalog, pool: Pool) -> ActorConfig:
        """Return a configuration, with the scorer's models made ready to travel to other nodes."""
        return cls(scorer, encoded, [ShippedModel.send(model) for model in scorer.checkpoints], pool)

    def start_without_network(self) -> Tagger:
        """Return a tagger that has loaded no weights, for a CPU worker beside the GPU actors."""
        os.environ["RAYON_NUM_THREADS"] = "1"
        classifier = self.scorer.classifier("cpu", 1, [model.receive() for model in self.models])
        return Tagger(classifier, self.encoded, self.scorer.rule)

    def start(self) -> Tagger:
        """Return a tagger whose model is loaded on this actor's device."""
        # Or each actor's tokenizer would start a thread for every core of the node.
        os.environ["RAYON_NUM_THREADS"] = str(self.pool.threads)
        # Not "auto": an actor that cannot use the GPU it holds must say so, and not crawl along on two threads.
        device: Device = "cuda" if self.pool.gpus else "cpu"
        classifier = self.scorer.classifier(device, self.pool.threads, [model.receive() for model in self.models])
        classifier.warm_up()
        return Tagger(classifier, self.encoded, self.scorer.rule)
