"""Flair's half of `benchmarks.flair_speed`. It runs in Flair's environment, so it imports nothing of ours.

It reads a request as JSON from standard input, and writes its answer to the file that the request names.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any


def predict(model: Any, texts: list[str], labels: list[str], batch_size: int) -> dict[str, Any]:
    from flair.data import Sentence

    model.add_and_switch_to_new_task("timed", labels, "timed", force_switch=True)
    model.predict([Sentence("A first call is slow.")], mini_batch_size=batch_size)
    began = time.perf_counter()
    sentences = [Sentence(text) for text in texts]
    model.predict(sentences, mini_batch_size=batch_size, label_threshold=0.0)
    seconds = time.perf_counter() - began
    found = [{label.value: label.score for label in sentence.get_labels()} for sentence in sentences]
    return {
        "seconds": seconds,
        "texts": [sentence.to_tokenized_string() for sentence in sentences],
        "scores": [[scores[label] for label in labels] for scores in found],
    }


def main() -> None:
    import torch
    from flair.models import TARSClassifier

    request = json.load(sys.stdin)
    torch.set_num_threads(request["threads"])
    if not Path(request["checkpoint"]).exists():
        torch.manual_seed(0)
        TARSClassifier("any", ["yes"], "any", embeddings=request["encoder"]).save(request["checkpoint"])
    model = TARSClassifier.load(request["checkpoint"])
    Path(request["answer"]).write_text(json.dumps([predict(model, **case) for case in request["cases"]]))


if __name__ == "__main__":
    main()
