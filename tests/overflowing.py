"""A tiny model whose activations do not fit in float16."""

import transformers

from tests.tiny import tiny_model


def overflowing_model(folder):
    large = transformers.AutoModelForSequenceClassification.from_pretrained(tiny_model(folder, "deberta-v2"))
    large.deberta.encoder.layer[0].intermediate.dense.weight.data *= 1e5
    large.save_pretrained(folder)
    return folder
