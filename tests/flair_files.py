"""Writes checkpoints in Flair's two layouts, with classes that only bear the names of Flair's."""

import io
import sys
import tempfile
import types
import zipfile
from pathlib import Path
from unittest.mock import patch

import torch
import transformers

from tests.tiny import MAX_LENGTH

TASKS = {"../mood": ["very_good", "=bad"], "topics": ["<unk>", "sport", "food", "space"]}


def _flair_class(module, name, base=object):
    return type(name, (base,), {"__module__": module})


Dictionary = _flair_class("flair.data", "Dictionary")
TextClassifier = _flair_class("flair.models.text_classification_model", "TextClassifier", torch.nn.Module)
Embeddings = _flair_class("flair.embeddings.document", "TransformerDocumentEmbeddings")


def _made(kind, **state):
    made = kind()
    vars(made).update(state)
    return made


def save(content, path, **options):
    modules = {name: types.ModuleType(name) for name in ("flair", "flair.models", "flair.embeddings")}
    for kind in (Dictionary, TextClassifier, Embeddings):
        setattr(modules.setdefault(kind.__module__, types.ModuleType(kind.__module__)), kind.__name__, kind)
    with patch.dict(sys.modules, modules):
        torch.save(content, path, **{"pickle_protocol": 4} | options)
    return path


class Original:
    """An encoder with a linear head, asked as Flair asks it."""

    def __init__(self, folder):
        self.folder, self.model = folder, transformers.AutoModel.from_pretrained(folder).eval()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        torch.manual_seed(0)
        self.head = torch.nn.Linear(self.model.config.hidden_size, 2)

    @torch.no_grad()
    def score(self, text, label):
        joined = f"{label.replace('_', ' ')} [SEP] {text}"
        ids = self.tokenizer(joined, truncation=True, max_length=MAX_LENGTH, return_tensors="pt").input_ids
        return self.head(self.model(ids).last_hidden_state[0, 0]).softmax(0)[1].item()

    def _shared(self, prefix):
        weights = {f"tars_model.{prefix}.model.{name}": tensor for name, tensor in self.model.state_dict().items()}
        weights |= {f"tars_model.decoder.{name}": tensor for name, tensor in self.head.state_dict().items()}
        tasks = {
            name: {
                "label_dictionary": _made(Dictionary, idx2item=[label.encode() for label in labels]),
                "multi_label": name != "topics",
                "multi_label_threshold": 0.7,
            }
            for name, labels in TASKS.items()
        }
        return {"state_dict": weights, "task_specific_attributes": tasks, "current_task": "topics"}

    def current(self, **changes):
        archive = io.BytesIO()
        with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(archive, "w") as zipped:
            for file in self.tokenizer.save_pretrained(scratch):
                zipped.write(file, Path(file).name)
        embeddings = {"config_state_dict": self.model.config.to_dict(), "tokenizer_data": archive, "layers": "-1"}
        return self._shared("embeddings") | {"__cls__": "TARSClassifier", "tars_embeddings": embeddings | changes}

    def old(self, name=None):
        content, inner = self._shared("document_embeddings"), TextClassifier()
        content["state_dict"]["tars_model.document_embeddings.model.embeddings.position_ids"] = torch.arange(48)[None]
        inner.decoder, inner.loss_function = self.head, torch.nn.CrossEntropyLoss()
        inner._modules["document_embeddings"] = _made(
            Embeddings,
            config_state_dict=self.model.config.to_dict() | {"output_hidden_states": True, "max_length": 20},
            model_state_dict=self.model.state_dict(),
            base_model_name=name or str(self.folder),
            layer_indexes=[-1],
        )
        return content | {"tars_model": inner}
