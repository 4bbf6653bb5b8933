"""Prints the CPU nanoseconds for each token that a GPU actor spends, with a network that costs nothing.

It runs in this checkout or in the first release's. There the actor tokenised, padded and decided, and also wrote, which
is left out in its favour. Here it unpickles padded batches, hands them to torch and pickles the answers.
"""

import pickle
import sys
import time
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import torch

from tars_model import Catalog, Classifier


def main(model: str, data: Path) -> None:
    texts = pq.read_table(data / "test.parquet")["text"]
    classifier: Any = Classifier.load(model, device="cpu", engine="torch", threads=1)
    encoded = classifier.encode_catalog(Catalog.load(data / "labels.csv"))
    engine = classifier.engine
    shape = () if classifier.checkpoint.card.pair else (384,)
    masks = []

    def free_network(ids: torch.Tensor, segments: torch.Tensor, mask: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        masks.append(mask)
        return torch.zeros(len(ids), *shape)

    engine.network = free_network
    engine.token_budget = 32_768
    if hasattr(engine, "run_batches"):
        from tars_model.engines.stand_ins import RecordingEngine

        classifier.engine = recorder = RecordingEngine(classifier.tokeniser.max_length, shape)
        classifier.score(texts, encoded)
        sent = pickle.dumps((texts, recorder.batches), 5)
        began = time.process_time()
        documents, calls = pickle.loads(sent)
        pickle.dumps((documents, [engine.run_batches(batches) for batches in calls]), 5)
    else:
        from tars_model.decisions import Decider, DecisionRule  # type: ignore[attr-defined]

        decider = Decider(encoded.catalog, DecisionRule())
        began = time.process_time()
        for scores in classifier.stream(texts, encoded):
            decider.decide(scores)
    seconds = time.process_time() - began
    print(1e9 * seconds / sum(int(mask.sum()) for mask in masks))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
