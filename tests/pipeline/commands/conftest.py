import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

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
