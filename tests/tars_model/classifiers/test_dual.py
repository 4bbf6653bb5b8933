import numpy as np
import pytest
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer

from tars_model import Classifier, InputError
from tars_model.decisions.scores import sigmoid
from tars_model.engines.onnx_engine import OnnxEngine
from tests.tiny import LABELS, WORDS, tiny_model, toy_rows

TEXTS = [*toy_rows(20)["text"], " ".join(WORDS * 3)]
PROMPTS = {"query": "query: ", "document": "passage: "}


def assert_same_as_sentence_transformers(model, folder):
    model.save(str(folder))
    unit = {"normalize_embeddings": True}
    cosines = model.encode_document(TEXTS, **unit) @ model.encode_query(LABELS, **unit).T
    classifier = Classifier.load(folder, device="cpu")
    np.testing.assert_allclose(classifier.score(TEXTS, LABELS), sigmoid(10 * cosines - 4), atol=2e-5)
    return classifier


@pytest.mark.parametrize(
    ("model_type", "pooling", "include_prompt"),
    [
        ("bert", "cls", True),
        ("bert", ("mean", "max", "weightedmean", "mean_sqrt_len_tokens", "lasttoken", "cls"), False),
        ("deberta-v2", "mean", True),
        ("mpnet", "mean", True),
    ],
)
def test_pooling_prompts_projections_and_length_limit_are_honoured(tmp_path, model_type, pooling, include_prompt):
    # MPNet takes the token with id 1 for padding, and this vocabulary's [CLS] has that id; both sides see the same.
    encoder = modules.Transformer(str(tiny_model(tmp_path / "encoder", model_type, classes=None)), max_seq_length=20)
    pool = modules.Pooling(32, pooling, include_prompt)
    steps = [encoder, pool, modules.Dense(pool.get_embedding_dimension(), 16), modules.Normalize()]
    model = SentenceTransformer(modules=steps, prompts=PROMPTS, device="cpu")
    classifier = assert_same_as_sentence_transformers(model, tmp_path / "model")
    assert isinstance(classifier.engine, OnnxEngine)
    assert classifier.score(TEXTS[-2:], LABELS).statuses == ["ok", "truncated"]


def test_a_static_sentence_transformer_loads_too(tmp_path, encoder):
    table = modules.StaticEmbedding(Tokenizer.from_file(str(encoder / "tokenizer.json")), embedding_dim=16)
    assert_same_as_sentence_transformers(SentenceTransformer(modules=[table], device="cpu"), tmp_path)


def test_labels_are_embedded_once_for_a_catalog(dual_model):
    classifier = Classifier.load(dual_model)
    encoded = classifier.encode_catalog(LABELS)
    assert classifier.encode_catalog(list(LABELS)) is encoded
    assert classifier.encode_catalog(LABELS, "about {}") is not encoded
    np.testing.assert_array_equal(Classifier.load(dual_model).score(TEXTS, encoded), classifier.score(TEXTS, LABELS))


def test_a_shortlist_chooses_pairs_and_changes_no_score(nli_model, dual_model):
    exact, closeness = (np.asarray(Classifier.load(model).score(TEXTS, WORDS)) for model in (nli_model, dual_model))
    shortlisting = Classifier.load(nli_model, shortlist=4, shortlist_model=dual_model)
    picked = closeness >= np.sort(closeness)[:, [-4]]
    np.testing.assert_allclose(shortlisting.score(TEXTS, WORDS), np.where(picked, exact, np.nan), atol=1e-5)
    assert [len(row["scores"]) for row in shortlisting.predict(["goal", None], WORDS)] == [4, 0]
    np.testing.assert_allclose(shortlisting.score(TEXTS, WORDS[:3]), exact[:, :3], atol=1e-5)


def test_a_shortlist_needs_a_pair_model_and_a_dual_one(nli_model, dual_model):
    with pytest.raises(InputError, match="Leave out --shortlist"):
        Classifier.load(dual_model, shortlist=2, shortlist_model=dual_model)
    with pytest.raises(InputError, match="cannot make a shortlist"):
        Classifier.load(nli_model, shortlist=2, shortlist_model=nli_model)
