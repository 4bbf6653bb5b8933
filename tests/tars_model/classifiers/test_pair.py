import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from benchmarks.common import ask_pipeline, zero_shot_pipeline
from tars_model import Catalog, Classifier, InputError
from tars_model.engines.onnx_engine import GRAPH_FILE, OnnxEngine
from tars_model.engines.start import exported
from tars_model.engines.torch_engine import TorchEngine
from tars_model.networks.lean_bert import LeanBert
from tests.tiny import LABELS, MAX_LENGTH, WORDS, tiny_model, toy_rows

TEXTS = toy_rows(12)["text"]
# Every length up to the model's limit, and past it.
ALL_LENGTHS = [" ".join(np.resize(np.roll(WORDS, count), count)) for count in range(1, MAX_LENGTH + 3)]
THREE_CLASSES = ("contradiction", "neutral", "entailment")


def scores(model, texts=TEXTS, labels=LABELS, **options):
    return np.asarray(Classifier.load(model, device="cpu", **options).score(texts, labels))


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [
        ("bert", {}),
        ("roberta", {"type_vocab_size": 1}),
        ("xlm-roberta", {"type_vocab_size": 1, "classes": THREE_CLASSES}),
        ("deberta-v2", {}),
        ("deberta-v2", {"share_att_key": False, "position_buckets": -1, "max_relative_positions": 8}),
        ("deberta-v2", {"conv_kernel_size": 3, "position_biased_input": True, "type_vocab_size": 2}),
        ("deberta-v2", {"num_hidden_layers": 1, "norm_rel_ebd": "none"}),
    ],
)
def test_each_lean_pass_matches_its_stock_module_at_every_length(tmp_path, model_type, changes):
    model = tiny_model(tmp_path, model_type, **changes)
    expected = scores(model, ALL_LENGTHS, engine="stock")
    in_torch, in_onnx = Classifier.load(model, device="cpu", engine="torch"), Classifier.load(model, device="cpu")
    assert in_torch.engine.network.lean is not None
    assert isinstance(in_onnx.engine, OnnxEngine)
    assert expected.std() > 0.01
    for classifier in (in_torch, in_onnx):
        np.testing.assert_allclose(classifier.score(ALL_LENGTHS, LABELS), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [
        ("deberta-v2", {}),
        ("bert", {"classes": THREE_CLASSES}),
        ("bart", {"classes": THREE_CLASSES, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}),
    ],
)
def test_scores_equal_the_zero_shot_pipelines(tmp_path, model_type, changes):
    model, texts = tiny_model(tmp_path, model_type, **changes), [*TEXTS, ALL_LENGTHS[-1]]
    peer = ask_pipeline(zero_shot_pipeline(model, device="cpu"), texts, Catalog(LABELS), "This example is about {}.")
    np.testing.assert_allclose(scores(model, texts), peer, atol=2e-5)


def stock_logits(model, first, second):
    inputs = transformers.AutoTokenizer.from_pretrained(model)([first], [second], return_tensors="pt")
    return transformers.AutoModelForSequenceClassification.from_pretrained(model)(**inputs).logits[0].detach()


def test_classes_are_found_by_name(tmp_path):
    model = tiny_model(tmp_path, "bert", classes=("NEUTRAL", "ENTAILMENT", "CONTRADICTION"))
    logits = stock_logits(model, "soup", "This example is about food.")
    assert scores(model, ["soup"], ["food"]).item() == pytest.approx(logits[1:].softmax(0)[0].item(), abs=1e-5)


def test_a_one_logit_cross_encoder_reads_the_label_first(tmp_path):
    model = tiny_model(tmp_path, "bert", classes=("LABEL_0",))
    assert scores(model, ["soup"], ["food"]).item() == pytest.approx(
        stock_logits(model, "food", "soup").sigmoid(), abs=1e-5
    )


def test_a_model_with_no_trained_head_is_refused(tmp_path, encoder):
    sentiment = tiny_model(tmp_path / "sentiment", "bert", classes=("NEGATIVE", "POSITIVE"))
    pretending = shutil.copytree(encoder, tmp_path / "pretending")
    shutil.copy(tiny_model(tmp_path / "nli", "bert") / "config.json", pretending)
    for model in (encoder, sentiment, pretending):
        with pytest.raises(InputError, match="tars finetune"):
            Classifier.load(model)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", "cut short", "damaged weights"),
        ("config.json", "{", "config.json is missing or damaged"),
        ("tars.json", '{"format_version": 99}', "Upgrade"),
        ("tokenizer.json", "{}", "tokenizer"),
    ],
)
def test_a_damaged_model_is_explained(tmp_path, nli_model, file, content, message):
    (shutil.copytree(nli_model, tmp_path / "model") / file).write_text(content)
    with pytest.raises(InputError, match=message):
        scores(tmp_path / "model")


def test_a_score_depends_on_its_label_and_text_alone(nli_model):
    together = scores(nli_model, ALL_LENGTHS, [*LABELS, "a much longer label"])
    np.testing.assert_allclose(scores(nli_model, ALL_LENGTHS[::-7], ["space"])[:, 0], together[::-7, 2], atol=1e-5)


def test_chunks_keep_rows_in_order(nli_model):
    texts = [None, None, None, *TEXTS, ""]
    classifier = Classifier.load(nli_model, device="cpu")
    classifier.chunk_rows = 2
    np.testing.assert_allclose(classifier.score(texts, LABELS), scores(nli_model, texts), atol=1e-5)
    assert np.asarray(classifier.score([], LABELS)).shape == (0, 3)


def test_the_text_is_cut_and_says_so_but_a_label_never_is(nli_model):
    classifier, room = Classifier.load(nli_model, device="cpu"), MAX_LENGTH - 3 - 6
    result = classifier.score(["goal " * room, "goal " * (room + 1), "goal " * 100_000, " " * 9000 + "goal"], LABELS)
    assert result.statuses == ["ok", "truncated", "truncated", "ok"]
    np.testing.assert_allclose(result.values[1:], [*result.values[[0, 0]], *scores(nli_model, ["goal"])], atol=1e-5)
    with pytest.raises(InputError, match="labels are never cut"):
        classifier.score(["goal"], ["food " * MAX_LENGTH])


def test_a_literal_separator_is_text(tmp_path, nli_model):
    np.testing.assert_allclose(scores(nli_model, ["goal [SEP] soup"]), scores(nli_model, ["goal [ sep ] soup"]))

    # A Unigram vocabulary, as DeBERTa-v3 and XLM-R have, lists its special tokens as pieces.
    pieces = [(piece, 0.0) for piece in ("[PAD]", "[CLS]", "[SEP]", "[UNK]")] + [(piece, -5.0) for piece in "▁[SEP]ab"]
    backend = Tokenizer(models.Unigram(pieces, unk_id=3))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    model = shutil.copytree(nli_model, tmp_path / "unigram")
    special = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]", "unk_token": "[UNK]"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special).save_pretrained(model)
    assert Classifier.load(model).tokeniser.encode(["a[SEP]b"]).flat().tolist() == [4, 10, 5, 6, 7, 8, 9, 11]


def test_a_text_that_the_model_cannot_score_is_marked_failed(tmp_path, nli_model):
    broken = transformers.AutoModelForSequenceClassification.from_pretrained(nli_model)
    broken.get_input_embeddings().weight.data[Classifier.load(nli_model).tokeniser.encode(["comet"]).ids[0]] = torch.nan
    broken.save_pretrained(shutil.copytree(nli_model, tmp_path / "model"))
    rows = Classifier.load(tmp_path / "model").predict(["comet", "soup"], LABELS)
    assert [(row["status"], len(row["scores"])) for row in rows] == [("failed", 0), ("ok", 3)]


def test_an_export_that_disagrees_with_the_stock_module_is_not_used(tmp_path, monkeypatch, caplog):
    model, forward = tiny_model(tmp_path, "bert", seed=11), LeanBert.forward
    with monkeypatch.context() as patch:
        patch.setattr(LeanBert, "forward", lambda *inputs: forward(*inputs) + 0.1)
        Classifier.load(model, device="cpu").export()
    assert "its export is off by" in caplog.text
    assert isinstance(Classifier.load(model, device="cpu").engine, TorchEngine)
    np.testing.assert_allclose(scores(model), scores(model, engine="stock"), atol=1e-5)


def test_a_damaged_export_is_made_again(nli_model):
    expected, classifier = scores(nli_model), Classifier.load(nli_model)
    (exported(classifier.checkpoint, classifier.tokeniser) / GRAPH_FILE).write_text("cut short")
    np.testing.assert_array_equal(scores(nli_model), expected)


def test_workers_that_start_together_build_a_cache_entry_once(tmp_path):
    script = """
import sys, time
from tars_model.cache import cached_folder
def build(folder):
    open(sys.argv[1], "a").write("built\\n")
    time.sleep(1)
    (folder / "result").write_text("whole")
assert (cached_folder("raced", build) / "result").read_text() == "whole"
"""
    workers = [subprocess.Popen([sys.executable, "-c", script, tmp_path / "builds"]) for _ in range(3)]
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    assert (tmp_path / "builds").read_text() == "built\n"


def test_with_a_warm_cache_scoring_on_the_cpu_imports_nothing_heavy(nli_model):
    scores(nli_model)
    script = f"""
import json, sys
from tars_model import Classifier
Classifier.load({str(nli_model)!r}, device="cpu").predict(["goal"], "sport,food")
print(json.dumps(list(sys.modules)))
"""
    modules = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert not {"torch", "transformers", "ray", "mlflow", "datasets", "pipeline"} & set(modules)
