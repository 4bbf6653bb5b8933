import numpy as np
import pytest
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer

from tars_model import Catalog, Classifier, InputError
from tars_model.catalog.fields import MOST_LABELS
from tars_model.texts import MOST_TEXT_BYTES
from tars_model.tokens.sequences import TokenLists
from tars_model.tokens.windows import Windows
from tests.tiny import LABELS, MAX_LENGTH, WORDS

# Each word is one token.
LONG = np.random.default_rng(0).choice(WORDS, 100).tolist()


def windows_of(length, room, most):
    windows = Windows.of(TokenLists.of([[-1], list(range(length))]), room, most)
    return [windows.tokens.take([row]).flat().tolist() for row in np.flatnonzero(windows.owners)]


def test_windows_overlap_and_the_last_ends_with_the_text_even_over_the_cap():
    assert windows_of(4, 4, 9) == [[0, 1, 2, 3]]
    assert windows_of(9, 4, 9) == [[0, 1, 2, 3], [3, 4, 5, 6], [5, 6, 7, 8]]
    assert windows_of(20, 4, 3) == [[0, 1, 2, 3], [3, 4, 5, 6], [16, 17, 18, 19]]
    assert windows_of(20, 4, 1) == [[0, 1, 2, 3]]


@pytest.fixture
def prompted_model(tmp_path, dual_model):
    SentenceTransformer(str(dual_model), prompts={"document": "the passage "}, device="cpu").save(str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(("model", "room"), [("nli_model", MAX_LENGTH - 4), ("prompted_model", MAX_LENGTH - 4)])
def test_a_long_text_gets_the_score_of_its_best_window(request, model, room):
    model = request.getfixturevalue(model)
    pieces = [" ".join(LONG[start : start + room]) for start in (0, room * 3 // 4, len(LONG) - room)]
    plain = Classifier.load(model, engine="torch").score([*pieces, "goal"], WORDS, template="{}")
    scores = Classifier.load(model, engine="torch", long_text="windows").score(
        [" ".join(LONG), "goal"], WORDS, template="{}"
    )
    assert set(plain.statuses + scores.statuses) == {"ok"}
    np.testing.assert_allclose(scores, [plain.values[:3].max(0), plain.values[3]], atol=1e-5)


def test_a_longer_label_in_the_catalog_changes_no_other_score(nli_model):
    classifier, text = Classifier.load(nli_model, long_text="windows"), " ".join(LONG)
    beside = classifier.score([text], [*LABELS, " ".join(WORDS[:20])])
    np.testing.assert_allclose(beside.values[:, :3], classifier.score([text], LABELS), atol=1e-5)


def test_a_static_model_finds_a_word_on_the_last_page(tmp_path, encoder):
    tokenizer = Tokenizer.from_file(str(encoder / "tokenizer.json"))
    table = modules.StaticEmbedding(tokenizer, np.eye(tokenizer.get_vocab_size(), dtype=np.float32))
    SentenceTransformer(modules=[table], device="cpu").save(str(tmp_path))
    cutting, windowed = (Classifier.load(tmp_path, long_text=how) for how in ("truncate", "windows"))
    text = "the " * 2 * cutting.tokeniser.max_length + "space"
    assert [classifier.predict([text], LABELS)[0]["label"] for classifier in (cutting, windowed)] == ["food", "space"]


def test_a_50_mb_text_is_scored_from_its_first_windows_and_its_last(nli_model):
    classifier = Classifier.load(nli_model, long_text="windows")
    goal, moon = Classifier.load(nli_model).score(["goal " * 60, "moon " * 60], WORDS).values
    assert np.abs(goal - moon).max() > 1e-3
    huge = classifier.score(["goal " * 10**7 + "moon " * 60, "moon " * 10**7 + "goal " * 60], WORDS)
    assert huge.statuses == ["truncated"] * 2
    np.testing.assert_allclose(huge, [np.maximum(goal, moon)] * 2, atol=1e-5)


def test_text_beyond_the_limits_gets_a_status(nli_model):
    texts = ["goal" + " " * 3_000_000 + "soup", "a" * (MOST_TEXT_BYTES + 1)]
    assert Classifier.load(nli_model).score(texts, LABELS).statuses == ["truncated", "invalid"]


def test_a_catalog_or_a_label_beyond_the_limits_is_refused():
    with pytest.raises(InputError, match="500,001 labels, over the limit"):
        Catalog(map(str, range(MOST_LABELS + 1)))
    with pytest.raises(InputError, match=r"entry 2: .* over the limit of 10,000 characters"):
        Catalog(["a", "b" * 10_001])
