"""The GPU path: on a GPU where there is one, and always on the CPU. Needs only torch, transformers and pyarrow."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

from tars_model import Classifier, InputError, TarsError
from tars_model.engines import runtime
from tars_model.training.learner import explaining_lack_of_memory, mixed_precision_type
from tests.learners import EXAMPLES, learner_for
from tests.overflowing import overflowing_model
from tests.tiny import LABELS, tiny_dual, tiny_model, toy_rows

ROWS = toy_rows(60)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


def stock_scores(model):
    return np.asarray(Classifier.load(model, device="cpu", engine="stock").score(ROWS["text"], LABELS))


@on_each_device
@pytest.mark.parametrize("kind", ["nli_model", "dual_model"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.03), ("bfloat16", 0.15), ("float32", 1e-4)])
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
def test_a_model_that_overflows_float16_is_scored_again_in_full_and_then_leaves_float16(tmp_path, device, caplog):
    model = overflowing_model(tmp_path)
    classifier = Classifier.load(model, device=device, dtype="float16")
    np.testing.assert_allclose(classifier.score(ROWS["text"], LABELS), stock_scores(model), atol=1e-3)
    lacks_bfloat16 = device == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
    assert classifier.runtime.dtype == ("float32" if lacks_bfloat16 else "bfloat16")

    passes = []
    classifier.engine.network.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0])))
    np.testing.assert_allclose(classifier.score(ROWS["text"], LABELS), stock_scores(model), atol=0.15)
    assert sum(passes) == 60 * 3
    assert caplog.messages == [
        f"The model overflows in float16, so it runs in {classifier.runtime.dtype} from here on."
    ]


@on_each_device
def test_t5_keeps_in_float32_what_it_would_clamp_in_float16(tmp_path, device):
    model = tiny_dual(tmp_path)
    config = transformers.T5Config(vocab_size=300, d_model=32, d_kv=8, d_ff=64, num_layers=2, num_heads=4)
    torch.manual_seed(0)
    encoder = transformers.T5EncoderModel(config)
    encoder.encoder.block[0].layer[1].DenseReluDense.wo.weight.data *= 1e5
    encoder.save_pretrained(model)
    half, full = (Classifier.load(model, device=device, dtype=kind, engine="torch") for kind in ("float16", "float32"))
    np.testing.assert_allclose(half.embed(ROWS["text"]), full.embed(ROWS["text"]), atol=5e-3)
    assert half.runtime.dtype == "float16"


def test_torch_is_kept_from_kernels_that_need_a_compiler(encoder):
    assert os.environ["TORCH_DISABLE_NATIVE_JIT"] == "1"
    torch.backends.python_native.triton.enabled = True
    learner_for(encoder, "split")
    assert not torch.backends.python_native.triton.enabled


@pytest.mark.parametrize(
    ("build", "capability", "reason"),
    [(None, None, "the CPU build"), ("13.0", None, "driver 580 or later"), ("13.0", (7, 0), "T4 or newer")],
)
def test_a_gpu_that_torch_cannot_use_is_explained(tmp_path, monkeypatch, caplog, build, capability, reason):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU 0")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: capability is not None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_120", "compute_120"])
    with pytest.raises(InputError, match=reason):
        runtime.Runtime.choose("cuda")
    runtime._warn_of_unused_gpu.cache_clear()
    assert [runtime.Runtime.choose(device).device for device in ("cpu", "auto", "auto")] == ["cpu"] * 3
    [warning] = caplog.messages
    assert reason in warning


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
    halves = (None, mixed_precision_type(torch.device(device)) or torch.bfloat16)
    learners = [learner_for(encoder, architecture, steps=6, device=device, half=half) for half in halves]
    full, mixed = ([learner.step(EXAMPLES[:12], step) for step in range(6)] for learner in learners)
    assert mixed != full
    assert mixed[-1] < mixed[0]
    np.testing.assert_allclose(mixed, full, rtol=0.1)


def learner_and_batch(model, architecture, device):
    return learner_for(model, architecture, steps=3, device=device), EXAMPLES[:24]


@on_each_device
@pytest.mark.parametrize("architecture", ["pair", "dual"])
def test_a_training_step_that_runs_out_of_memory_is_repeated_in_smaller_pieces(encoder, device, architecture):
    roomy, batch = learner_and_batch(encoder, architecture, device)
    tight, _ = learner_and_batch(encoder, architecture, device)
    room = [64]

    def allocate(_, inputs):
        if inputs[0].numel() > room[0]:
            raise torch.OutOfMemoryError

    tight.objective.network.register_forward_pre_hook(allocate)
    expected, found = ([learner.step(batch, step) for step in range(3)] for learner in (roomy, tight))
    np.testing.assert_allclose(found, expected, rtol=1e-3)
    assert tight.objective.token_budget == 64
    room[0] = 1
    with pytest.raises(TarsError, match="Lower --batch-size"), explaining_lack_of_memory():
        tight.step(batch, 0)


def test_a_dual_step_that_is_short_of_memory_keeps_far_less_for_its_backward_pass(encoder):
    def bytes_kept(halvings):
        learner, batch = learner_and_batch(encoder, "dual", "cpu")
        learner.objective.halvings, sizes = halvings, []
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: sizes.append(tensor.nbytes), lambda _: None):
            learner.objective.run(learner.objective.prompter.texts([example.text for example in batch]))
        return sum(sizes)

    assert bytes_kept(halvings=1) < bytes_kept(halvings=0) / 10


def test_training_on_a_gpu_would_fetch_no_kernels(nli_model):
    learner, _ = learner_and_batch(nli_model, "pair", "cpu")
    assert transformers.AutoModel.from_pretrained(nli_model).use_kernels, "the default that this guards against"
    assert not learner.objective.network.model.use_kernels


@on_each_device
def test_cudnn_attention_is_left_out_of_scoring_and_training(nli_model, device):
    classifier = Classifier.load(nli_model, device=device, engine="torch")
    learner, batch = learner_and_batch(nli_model, "pair", device)
    allowed = []
    for network in (classifier.engine.network, learner.objective.network):
        network.register_forward_pre_hook(lambda *_: allowed.append(torch.backends.cuda.cudnn_sdp_enabled()))
    classifier.score("goal", LABELS)
    learner.step(batch, 0)
    assert set(allowed) == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()


@on_each_device
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_rotary_frequencies_are_not_rounded(tmp_path, device, dtype):
    model = tiny_model(tmp_path, "modernbert", cls_token_id=1, sep_token_id=2)
    half, full = (Classifier.load(model, device=device, dtype=kind, engine="torch") for kind in (dtype, "float32"))
    ours, exact = ({n: b for n, b in x.engine.network.named_buffers() if "inv_freq" in n} for x in (half, full))
    assert exact
    torch.testing.assert_close(ours, exact, rtol=0, atol=0)
    assert half.score(ROWS["text"], LABELS).statuses == ["ok"] * 60


@pytest.mark.slow
def test_the_gpu_benchmark_runs_without_the_pipelines_dependencies():
    script = """
import runpy, sys
for name in "ray mlflow datasets onnx onnxruntime pydantic platformdirs scipy sklearn psutil".split():
    sys.modules[name] = None
sys.modules["sentence_transformers"] = None
sys.argv[1:] = ["--device", "cpu"]
runpy.run_module("benchmarks.gpu", run_name="__main__")
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in printed.splitlines()[4:]]
    ours = {work: error for work, runner, *_, error in rows if runner.startswith("tars")}
    assert list(ours) == ["scoring, pair", "scoring, dual", "training, pair", "training, dual"]
    assert float(ours["scoring, pair"]) < 1e-4
    assert rows[-1][:2] == ["adapting", "skipped: mlflow is not installed"]
