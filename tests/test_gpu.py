"""The GPU path: on a GPU where there is one, and always on the CPU. Needs only torch, transformers and pyarrow."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

from tars_model import Catalog, Classifier, TarsError
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.training.examples import Example, LabelSpace
from tars_model.training.learner import Learner, mixed_precision_type
from tars_model.training.recipe import choose_recipe
from tests.tiny import LABELS, toy_rows

ROWS = toy_rows(60)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


def stock_scores(model):
    return np.asarray(Classifier.load(model, device="cpu", engine="stock").score(ROWS["text"], LABELS))


@on_each_device
@pytest.mark.parametrize("kind", ["nli_model", "dual_model"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.03), ("float32", 1e-4)])
def test_scores_stay_close_to_the_stock_modules(request, device, kind, dtype, tolerance):
    model = request.getfixturevalue(kind)
    classifier = Classifier.load(model, device=device, dtype=dtype, engine="torch")
    weights = next(classifier.engine.network.parameters())
    assert (weights.device.type, weights.dtype) == (device, getattr(torch, dtype))
    np.testing.assert_allclose(classifier.score(ROWS["text"], LABELS), stock_scores(model), atol=tolerance)


@needs_gpu
def test_a_gpu_is_used_in_half_precision_by_default(nli_model):
    runtime = Classifier.load(nli_model).runtime
    assert (runtime.device, runtime.dtype) == ("cuda", "float16")


@on_each_device
def test_what_overflows_half_precision_is_scored_again_in_full(tmp_path, nli_model, device):
    large = transformers.AutoModelForSequenceClassification.from_pretrained(nli_model)
    large.deberta.encoder.layer[0].intermediate.dense.weight.data *= 1e5
    large.save_pretrained(model := shutil.copytree(nli_model, tmp_path / "model"))
    scores = Classifier.load(model, device=device, dtype="float16").score(ROWS["text"], LABELS)
    np.testing.assert_allclose(scores, stock_scores(model), atol=1e-3)


@on_each_device
def test_running_out_of_memory_halves_the_batch(nli_model, device):
    classifier, room = Classifier.load(nli_model, device=device, dtype="float32", engine="torch"), [100]

    def allocate(_, inputs):
        if inputs[0].numel() > room[0]:
            raise torch.OutOfMemoryError

    classifier.engine.network.register_forward_pre_hook(allocate)
    np.testing.assert_allclose(classifier.score(ROWS["text"], LABELS), stock_scores(nli_model), atol=1e-4)
    assert classifier.engine.token_budget <= 100
    room[0] = 1
    with pytest.raises(TarsError, match="too little memory"):
        classifier.score(ROWS["text"], LABELS)


@on_each_device
@pytest.mark.parametrize("architecture", ["pair", "dual"])
def test_training_in_mixed_precision_follows_training_in_full(encoder, device, architecture):
    base, space = Checkpoint.open(encoder), LabelSpace([Catalog(LABELS)], [False], "{}")
    batch = [Example(row, 0, ROWS["text"][row], [row % 3], [1.0]) for row in range(12)]
    recipe, place = (
        choose_recipe(base, 12, architecture=architecture, seed=0, epochs=6, batch_size=12),
        torch.device(device),
    )
    full, mixed = (
        [learner.step(batch, step) for step in range(6)]
        for learner in (
            Learner(base, space, recipe, place, half) for half in (None, mixed_precision_type(place) or torch.bfloat16)
        )
    )
    assert mixed != full
    assert mixed[-1] < mixed[0]
    np.testing.assert_allclose(mixed, full, rtol=0.1)


@pytest.mark.slow
def test_the_gpu_benchmark_runs_without_the_pipelines_dependencies():
    script = """
import runpy, sys
for name in "ray mlflow datasets onnx onnxruntime pydantic platformdirs scipy sklearn psutil".split():
    sys.modules[name] = None
import tars_model.training.learner
sys.argv[1:] = "--device cpu --documents 2 --dtypes float32 --batch-sizes 4 --token-budgets 512".split()
runpy.run_module("benchmarks.gpu", run_name="__main__")
"""
    last_row = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1].split("|")
    assert "tars" in last_row[1]
    assert float(last_row[-2]) < 1e-4
