"""Models that the tests of several commands score with or learn from."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.adapting import NAMED
from tests.learners import learner_for, trained
from tests.tiny import TOPICS, WORDS


@pytest.fixture(scope="session")
def word_model(tmp_path_factory):
    """A static model that knows each toy word's topic. A run with it takes milliseconds."""
    folder = tmp_path_factory.mktemp("words")
    vocabulary = {word: number for number, word in enumerate(["[UNK]", *WORDS])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    table = np.random.default_rng(0).normal(0, 0.02, (len(vocabulary), 8)).astype(np.float32)
    for axis, (topic, words) in enumerate(TOPICS.items()):
        table[[vocabulary[word] for word in [topic, *words]], axis] += 1
    save_file({"embeddings": table}, folder / "model.safetensors")
    module = {"name": "0", "path": ".", "type": "sentence_transformers.models.StaticEmbedding"}
    (folder / "modules.json").write_text(json.dumps([module]))
    return folder


@pytest.fixture(scope="session")
def toy_teacher(tmp_path_factory, encoder):
    trained(folder := tmp_path_factory.mktemp("teacher") / "model", learner_for(encoder, "pair", steps=150))
    return folder


@pytest.fixture(scope="session")
def clustering_encoder(tmp_path_factory, dual_model):
    """It sorts the toy topics into clusters, but has never seen the labels' names."""
    folder = tmp_path_factory.mktemp("encoder") / "model"
    trained(folder, learner_for(dual_model, "dual", catalogs=[list(NAMED.values())], steps=60))
    return folder
