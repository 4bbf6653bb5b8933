"""Checkpoints and labels that a model would read wrongly without a word."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file
from sentence_transformers import SentenceTransformer

import pipeline
from pipeline.inputs.columns import RowSizes
from pipeline.output.vectors import VectorStore
from pipeline.runners.pools import Pool
from pipeline.runners.scoring.sizing import UnitSizer
from pipeline.settings.scoring import PredictSettings
from pipeline.storage.path import StoragePath
from tars_model import Classifier, InputError
from tars_model.checkpoints.card import DualHead
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.decisions.scores import sigmoid
from tars_model.fingerprints import fingerprint_file, fingerprint_json
from tests.learners import learner_for, trained
from tests.tiny import LABELS, tiny_model, toy_rows

TEXTS = toy_rows(6)["text"]


def static_model(folder, dual_model, **tensors):
    folder.mkdir()
    shutil.copy(dual_model / "tokenizer.json", folder)
    save_file(tensors, folder / "model.safetensors")
    module = {"name": "0", "path": ".", "type": "sentence_transformers.models.StaticEmbedding"}
    (folder / "modules.json").write_text(json.dumps([module]))
    return folder


def is_known_by_its_files_alone(model):
    checkpoint = Checkpoint.open(model)
    return checkpoint.fingerprint == fingerprint_json({x: fingerprint_file(model / x) for x in checkpoint.files})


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
    # So scores that were stored while those tensors were ignored are not reused.
    assert not is_known_by_its_files_alone(folded)
    assert is_known_by_its_files_alone(plain)


def write_settings(model, encoder=None, **settings):
    (model / "config_sentence_transformers.json").write_text(json.dumps(settings))
    (model / "sentence_bert_config.json").write_text(json.dumps(encoder or {}))


@pytest.mark.parametrize(
    ("settings", "is_new_model"),
    [
        ({"prompts": {"query": "query ", "document": ""}, "default_prompt_name": "query"}, True),
        ({"prompts": {"query": "query "}, "default_prompt_name": "query"}, True),
        ({"prompts": {"document": "passage "}, "default_prompt_name": "document"}, True),
        ({"prompts": {"document": "", "passage": "passage "}}, True),
        ({"truncate_dim": 8}, True),
        ({"encoder": {"document_length": 6}}, True),
        ({"prompts": {"query": "query ", "document": "passage "}, "default_prompt_name": "query"}, False),
        ({"prompts": {"query": "query ", "document": ""}, "default_prompt_name": None}, False),
        ({"encoder": {"max_seq_length": 6}, "model_type": "SentenceTransformer"}, False),
    ],
)
def test_saved_settings_give_the_librarys_vectors(copy_of_dual, settings, is_new_model):
    write_settings(copy_of_dual, **settings)
    library = SentenceTransformer(str(copy_of_dual), device="cpu")
    texts = library.encode_document(TEXTS, normalize_embeddings=True)
    labels = library.encode_query(LABELS, normalize_embeddings=True)
    classifier = Classifier.load(copy_of_dual, engine="torch")
    np.testing.assert_allclose(classifier.embed(TEXTS), texts, atol=1e-5)
    np.testing.assert_allclose(classifier.score(TEXTS, LABELS), sigmoid(10 * texts @ labels.T - 4), atol=2e-5)
    # Scores that ignored these settings are not reused, and all other models keep theirs.
    assert is_known_by_its_files_alone(copy_of_dual) != is_new_model


def test_truncated_vectors_are_exported_trained_and_stored_apart_from_whole_ones(copy_of_dual, tmp_path):
    write_settings(copy_of_dual, truncate_dim=8)
    classifier = Classifier.load(copy_of_dual)
    assert classifier.embed(TEXTS).shape == (6, 8)
    assert trained(tmp_path / "trained", learner_for(copy_of_dual, "dual", steps=1)).embed(TEXTS).shape == (6, 8)

    card = classifier.checkpoint.card
    whole = Classifier.load(replace(classifier.checkpoint, card=replace(card, dual=DualHead())))
    stores = [VectorStore.open(StoragePath.of(tmp_path), encoder, ["text"]) for encoder in (classifier, whole)]
    assert stores[0].folder != stores[1].folder


def test_a_static_models_vectors_are_truncated_too(static):
    whole = Classifier.load(static).embed(TEXTS)[:, :4]
    write_settings(static, truncate_dim=4)
    expected = whole / np.linalg.norm(whole, axis=1, keepdims=True)
    np.testing.assert_allclose(Classifier.load(static).embed(TEXTS), expected, atol=1e-6)


def test_a_limit_on_queries_is_warned_of(copy_of_dual, caplog):
    write_settings(copy_of_dual, encoder={"query_length": 4})
    Classifier.load(copy_of_dual)
    assert "cuts queries at 4 tokens, but tars never cuts a label" in caplog.text


@pytest.mark.parametrize(
    ("steps", "settings", "reason"),
    [
        (["Pooling", "Dense"], {"model_type": "CrossEncoder"}, "of the type CrossEncoder"),
        (["Dense"], {"model_type": "ColBERT"}, "of the type ColBERT"),
        (["Dense"], {}, "a vector for each token"),
        ([], {}, "a vector for each token"),
        (["Pooling", "Dense"], {}, "a single number"),
        (["Pooling"], {"truncate_dim": 1}, "a single number"),
        (["Pooling", "LSTM"], {}, "module LSTM"),
    ],
)
def test_a_model_that_gives_no_vector_for_a_text_is_refused(copy_of_dual, steps, settings, reason):
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense", "LSTM": "2_LSTM"}
    modules = [{"path": paths[kind], "type": f"any.models.{kind}"} for kind in ["Transformer", *steps]]
    (copy_of_dual / "modules.json").write_text(json.dumps(modules))
    (copy_of_dual / "2_Dense").mkdir()
    (copy_of_dual / "2_Dense/config.json").write_text('{"in_features": 32, "out_features": 1}')
    write_settings(copy_of_dual, **settings)
    with pytest.raises(InputError, match=reason):
        Classifier.load(copy_of_dual)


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
    assert found.statuses == ["truncated"]
    assert whole.score(" ".join(words), LABELS).statuses == ["ok"]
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
