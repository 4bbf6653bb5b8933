"""Checkpoints and labels that a model would read wrongly without a word."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

import pipeline
from pipeline.inputs.columns import RowSizes
from pipeline.runners.pools import Pool
from pipeline.runners.scoring.sizing import UnitSizer
from pipeline.settings.scoring import PredictSettings
from tars_model import Classifier, InputError
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.fingerprints import fingerprint_file, fingerprint_json
from tests.tiny import LABELS, tiny_model, toy_rows

TEXTS = toy_rows(6)["text"]


def static_model(folder, dual_model, **tensors):
    folder.mkdir()
    shutil.copy(dual_model / "tokenizer.json", folder)
    save_file(tensors, folder / "model.safetensors")
    module = {"name": "0", "path": ".", "type": "sentence_transformers.models.StaticEmbedding"}
    (folder / "modules.json").write_text(json.dumps([module]))
    return folder


@pytest.fixture
def table(dual_model):
    size = Classifier.load(dual_model).tokeniser.backend.get_vocab_size()
    return np.random.default_rng(0).normal(size=(size, 8)).astype(np.float32)


@pytest.fixture
def static(tmp_path, dual_model, table):
    return static_model(tmp_path / "static", dual_model, embeddings=table)


@pytest.fixture
def copy_of_dual(tmp_path, dual_model):
    return shutil.copytree(dual_model, tmp_path / "dual")


def test_model2vecs_mapping_and_weights_are_applied(tmp_path, dual_model, table):
    generator = np.random.default_rng(1)
    mapping, weights = generator.integers(20, size=len(table)), generator.uniform(0.1, 3, len(table))
    folded = static_model(tmp_path / "folded", dual_model, embeddings=table[:20], mapping=mapping, weights=weights)
    plain = static_model(tmp_path / "plain", dual_model, embeddings=table[mapping] * weights[:, None])
    found, expected = (Classifier.load(model).score(TEXTS, LABELS) for model in (folded, plain))
    np.testing.assert_allclose(found, expected, atol=1e-5)

    def is_known_by_its_files_alone(model):
        checkpoint = Checkpoint.open(model)
        return checkpoint.fingerprint == fingerprint_json({x: fingerprint_file(model / x) for x in checkpoint.files})

    # So scores that were stored while those tensors were ignored are not reused.
    assert (is_known_by_its_files_alone(plain), is_known_by_its_files_alone(folded)) == (True, False)


@pytest.mark.parametrize("file", ["chat_template.jinja", "tokenizer_config.json"])
def test_a_reranker_with_a_chat_template_is_refused(tmp_path, file):
    model = tiny_model(tmp_path, "bert", classes=["LABEL_0"])
    assert Checkpoint.open(model).card.kind == "pair"
    (model / file).write_text(json.dumps({"chat_template": "{{ messages }}"}))
    with pytest.raises(InputError, match="through a chat template"):
        Classifier.load(model)


def test_an_embedding_model_is_refused_only_if_it_uses_its_chat_template(copy_of_dual):
    (copy_of_dual / "chat_template.jinja").write_text("{{ messages }}")
    assert Checkpoint.open(copy_of_dual).card.kind == "dual"
    (copy_of_dual / "sentence_bert_config.json").write_text('{"modality_config": {"text": {}, "message": {}}}')
    with pytest.raises(InputError, match="through a chat template"):
        Classifier.load(copy_of_dual)


@pytest.mark.parametrize("file", ["model_head.pkl", "config_setfit.json"])
def test_a_setfit_models_unused_head_is_warned_of(copy_of_dual, file, caplog):
    (copy_of_dual / file).write_text("{}")
    Classifier.load(copy_of_dual)
    assert "is a SetFit model" in caplog.text


def test_unused_prompts_are_named_and_can_be_given(copy_of_dual, dual_model):
    prompts = {"search_query": "query ", "search_document": "passage "}
    (copy_of_dual / "config_sentence_transformers.json").write_text(json.dumps({"prompts": prompts}))
    [warning] = pipeline.predict(TEXTS, LABELS, model=copy_of_dual).warnings
    assert "search_query ('query '), search_document ('passage ')" in warning
    assert pipeline.predict(TEXTS, LABELS, model=copy_of_dual, text_prompt="").warnings == []

    result = pipeline.predict(TEXTS, LABELS, model=dual_model, text_prompt="passage ", label_prompt="query ")
    by_hand = Classifier.load(dual_model).score([f"passage {text}" for text in TEXTS], LABELS, template="query {}")
    np.testing.assert_allclose([row["score"] for row in result.predictions], by_hand.values.max(1), atol=1e-5)


def test_prompts_are_refused_for_a_pair_model(nli_model):
    with pytest.raises(InputError, match="is a pair model"):
        Classifier.load(nli_model, text_prompt="passage: ")


@pytest.mark.parametrize(("kind", "room"), [("nli_model", 16), ("dual_model", 18), ("static", 20)])
def test_max_length_cuts_texts_as_a_shorter_model_would(request, kind, room):
    model, words = request.getfixturevalue(kind), ("goal soup moon " * 10).split()
    short, whole = (Classifier.load(model, max_length=most, engine="torch") for most in (20, None))
    found = short.score(" ".join(words), LABELS, template="{}")
    assert (found.statuses, whole.score(" ".join(words), LABELS).statuses) == (["truncated"], ["ok"])
    np.testing.assert_allclose(found, whole.score(" ".join(words[:room]), LABELS, template="{}"), atol=1e-5)


def test_units_are_sized_by_the_length_that_is_read(nli_model):
    def rows(**given):
        scorer = PredictSettings.gather(texts="", labels=list(map(str, range(900))), model=nli_model, **given).scorer()
        return UnitSizer(scorer, Pool(1, 1, 0, 1)).rows(RowSizes(text=1e6))

    assert rows(max_length=24) == pytest.approx(2 * rows(), abs=1)


@pytest.mark.parametrize("kind", ["nli_model", "dual_model", "static"])
@pytest.mark.parametrize(
    ("labels", "named"),
    [(["👍", "sport", "👎"], "'👍', '👎'"), ({"a": "Sport", "b": "sport", "c": "food"}, "'a', 'b'"), (LABELS, None)],
)
def test_labels_that_the_model_reads_as_the_same_are_named(request, kind, labels, named):
    warnings = pipeline.predict("goal", labels, model=request.getfixturevalue(kind)).warnings
    assert [f"equal scores on every text: {named}." in warning for warning in warnings] == [True] * bool(named)


def test_training_names_such_labels_before_it_starts(tmp_path, encoder, caplog):
    (tmp_path / "rows.csv").write_text("text,label\ngoal,👍\nsoup,👎\n", "utf-8")
    with pytest.raises(InputError, match="not a model that tars wrote"):
        pipeline.finetune(tmp_path / "rows.csv", ["👍", "👎"], tmp_path, model=encoder)
    assert "equal scores on every text: '👍', '👎'" in caplog.text
