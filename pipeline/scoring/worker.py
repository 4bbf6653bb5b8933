"""What every scoring actor starts from."""

from __future__ import annotations

import os
from dataclasses import dataclass

from pipeline.cluster.pools import Pool
from pipeline.cluster.shipping import ShippedModel
from pipeline.scoring.scorer import Scorer
from tars_model import Classifier, EncodedCatalog
from tars_model.decisions import Decider


@dataclass(frozen=True)
class WorkerKit:
    scorer: Scorer
    encoded: EncodedCatalog
    models: list[ShippedModel]
    pool: Pool

    @classmethod
    def pack(cls, scorer: Scorer, encoded: EncodedCatalog, pool: Pool) -> WorkerKit:
        return cls(scorer, encoded, [ShippedModel.send(model) for model in scorer.checkpoints], pool)

    def start(self) -> tuple[Classifier, Decider]:
        # Or each actor's tokenizer would start a thread for every core of the node.
        os.environ["RAYON_NUM_THREADS"] = str(self.pool.threads)
        device = self.scorer.device if self.pool.gpus else "cpu"
        classifier = self.scorer.load(device, self.pool.threads, [model.receive() for model in self.models])
        classifier.warm_up()
        return classifier, Decider(self.encoded.catalog, self.scorer.rule)
