"""Times one peer, in an environment of its own. It imports nothing of tars, and prints one JSON object."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

# OpenVINO reports its use unless this package is missing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")

CORES = len(os.sched_getaffinity(0))
BATCH_SIZES = (1, 4, 16, 64)
OPENVINO_FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32"}
# Each setting of a peer, with the function that does the work at that setting.
Settings = Iterator[tuple[str, Callable[[list[str]], object]]]


def _zero_shot(job: dict[str, Any], model: Any) -> Settings:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    peer = transformers.pipeline("zero-shot-classification", model, tokenizer=tokenizer, device="cpu")
    for size in BATCH_SIZES:
        options = {"hypothesis_template": job["template"], "multi_label": True, "batch_size": size}
        # Sorted by length, which spares the pipeline most of its padding.
        yield f"batches of {size}", lambda texts, given=options: peer(sorted(texts, key=len), job["labels"], **given)  # type: ignore[misc]


def transformers_pipeline(job: dict[str, Any]) -> Settings:
    import torch
    from transformers import AutoModelForSequenceClassification

    return _zero_shot(job, AutoModelForSequenceClassification.from_pretrained(job["model"], dtype=torch.float32))


def openvino_pipeline(job: dict[str, Any]) -> Settings:
    from optimum.intel import OVModelForSequenceClassification

    model = OVModelForSequenceClassification.from_pretrained(job["model"], export=True, ov_config=OPENVINO_FLOAT32)
    return _zero_shot(job, model)


def sentence_transformers(job: dict[str, Any]) -> Settings:
    from sentence_transformers import SentenceTransformer

    options = {"ov_config": OPENVINO_FLOAT32} if job["backend"] == "openvino" else {}
    model = SentenceTransformer(job["model"], device="cpu", backend=job["backend"], model_kwargs=options)
    for size in BATCH_SIZES:
        yield f"batches of {size}", lambda texts, size=size: model.encode(texts, batch_size=size)  # type: ignore[misc]


def fastembed(job: dict[str, Any]) -> Settings:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model("peer", PoolingType.MEAN, True, ModelSource(hf=job["model"]), dim=384)
    model = TextEmbedding("peer", threads=CORES)
    for size in BATCH_SIZES:
        yield f"batches of {size}", lambda texts, size=size: list(model.embed(sorted(texts, key=len), size))  # type: ignore[misc]


def model2vec(job: dict[str, Any]) -> Settings:
    from model2vec import StaticModel
    from numpy.random import default_rng
    from tokenizers import Tokenizer

    # Only its speed is measured. The vectors are as narrow as those of its smallest model.
    tokenizer = Tokenizer.from_file(f"{job['model']}/tokenizer.json")
    table = default_rng(0).standard_normal((tokenizer.get_vocab_size(), 64), "float32")
    model = StaticModel(table, tokenizer, normalize=True)
    for size in (1024, 4096, 16_384, 65_536):
        yield f"batches of {size:,}", lambda texts, size=size: model.encode(texts, batch_size=size)  # type: ignore[misc]


def fasttext(job: dict[str, Any]) -> Settings:
    """Trained on the labels that the static model gives the training texts. Each core has a process."""
    import multiprocessing

    import fasttext

    global _fasttext_model, _fasttext_texts
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(f"__label__{label} {' '.join(text.lower().split())}\n" for text, label in job["taught"])
        file.flush()
        _fasttext_model = fasttext.train_supervised(file.name, dim=64, epoch=10, thread=CORES, verbose=0)
    _fasttext_texts = [" ".join(text.lower().split()) for text in job["texts"]]
    job["chosen"] = [labels[0].removeprefix("__label__") for labels in _fasttext_model.predict(_fasttext_texts)[0]]
    with multiprocessing.get_context("fork").Pool(CORES) as pool:
        yield f"{CORES} processes", lambda texts: pool.map(_predict_share, [(at, len(texts)) for at in range(CORES)])


_fasttext_model: Any = None
_fasttext_texts: list[str] = []


def _predict_share(share: tuple[int, int]) -> int:
    first, count = share
    return len(_fasttext_model.predict(_fasttext_texts[first:count:CORES])[0])


def _rate(work: Callable[[list[str]], object], texts: list[str]) -> float:
    began = time.perf_counter()
    work(texts)
    return len(texts) / (time.perf_counter() - began)


def main() -> None:
    job = json.load(sys.stdin)
    texts = job["texts"] = job["texts"] * job["repeats"]
    best = (0.0, "")
    for setting, work in globals()[job["peer"]](job):
        work(texts[:4])
        # A setting that is far behind on a few texts is not run on them all.
        if _rate(work, texts[: len(texts) // 4]) > 0.8 * best[0]:
            best = max(best, (_rate(work, texts), setting))
    print(json.dumps({"rate": best[0], "setting": best[1], "chosen": job.get("chosen", [])[: job["rows"]]}))


if __name__ == "__main__":
    main()
