"""A model that reads only English says so when it meets other text, and `adapt` takes another."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from benchmarks.random_models import save_random_dual
from pipeline.commands.adapt import defaults
from tars_model import Catalog, Classifier, InputError
from tars_model.languages import count_languages, is_foreign, other_than_english
from tars_model.tokens import english
from tests.tiny import LABELS, SHAPE, WORDS

ENGLISH = [f"The parcel with order number {n} has still not arrived at my house." for n in range(60)]
GERMAN = [f"Das Paket mit der Bestellnummer {n} ist immer noch nicht bei mir angekommen." for n in range(30)]
HINDI = [f"मेरा पार्सल संख्या {n} अभी तक मेरे घर नहीं पहुँचा है।" for n in range(30)]
SHARES = "about 50% of the texts are in other languages (German 25%, Hindi 25%)"


@pytest.fixture(autouse=True)
def _tiny_models_read_only_english(dual_model, monkeypatch):
    backend = Classifier.load(dual_model).tokeniser.backend
    monkeypatch.setitem(english.ENGLISH_VOCABULARIES, "tiny", {"the": backend.token_to_id("the")})


@pytest.fixture(scope="module")
def multilingual(tmp_path_factory):
    return save_random_dual(tmp_path_factory.mktemp("many"), ["das", "paket", *WORDS], max_length=48, **SHAPE)


def test_short_questions_odd_characters_and_a_stray_text_are_no_other_language():
    texts = ["who won", "ok", "C3PO?", "\x00\x7f\ufffe 🙂", "", *ENGLISH[:8], GERMAN[0]]
    assert other_than_english(count_languages([*["x1"] * 90, *ENGLISH[:6], *GERMAN[:4]])) is None
    assert defaults.CorpusLanguages(ENGLISH, Catalog.load("résumé,pizza,tiramisu,panna cotta")).others is None
    assert other_than_english(count_languages(texts)) is None
    assert other_than_english(count_languages([*ENGLISH, *GERMAN, *HINDI])) == SHARES


@pytest.mark.parametrize(
    ("text", "foreign"),
    [
        ("Mein Paket ist nicht angekommen.", True),
        ("Me cobraron dos veces", True),
        ("спасибо", True),
        ("我的iPhone坏了", True),
        ("Apache rewrite rule", False),
        ("Somebody gettin fired", False),
        ("Burgruine Schaumburg is a castle in Carinthia Austria.", False),
        ("👍👍👍 ¯\\_(ツ)_/¯", False),
    ],
)
def test_a_text_is_foreign_only_where_that_is_sure(text, foreign):
    assert is_foreign(pa.array([text])).tolist() == [foreign]


def test_scoring_its_dry_run_and_the_report_say_how_much_and_which(tmp_path, dual_model, multilingual):
    def warnings(texts, model, output, **options):
        return pipeline.score({"text": texts}, LABELS, tmp_path / output, model=model, track=False, **options).warnings

    mixed = [*ENGLISH, *GERMAN, *HINDI]
    [warning] = warnings(mixed, dual_model, "mixed")
    assert SHARES in warning
    assert "--adapt" in warning
    assert warnings(mixed, dual_model, "dry", dry_run=True) == [warning]
    assert warning in pipeline.report(tmp_path / "mixed", tmp_path / "page.html").warnings
    assert SHARES in (tmp_path / "page.html").read_text()
    assert warnings(ENGLISH, dual_model, "english") == warnings(mixed, multilingual, "many") == []


def test_adapting_takes_the_multilingual_encoder_and_asks_an_english_teacher_only_about_english(
    tmp_path, dual_model, multilingual, monkeypatch
):
    monkeypatch.setattr(defaults, "MULTILINGUAL_DUAL_MODEL", str(multilingual))

    def adapt(texts, labels=LABELS, **options):
        options |= {"teacher": dual_model, "storage": tmp_path / "kept", "overwrite": True}
        return pipeline.adapt({"text": texts}, labels, tmp_path / "model", **options)

    result = adapt([*ENGLISH, *GERMAN, *HINDI], rely_on="corpus")
    assert f"{SHARES}. So the student starts from {multilingual}." in result.warnings[0]
    assert not Classifier.load(result.output).reads_only_english
    assert len(pq.read_table(tmp_path / "kept/teacher-scores")) == len(ENGLISH)

    result = adapt(ENGLISH, ["खेल", "भोजन और खाना"], multi_label=True)
    assert "the labels are in Hindi" in result.warnings[0]
    assert result.relied_on == ["names", "corpus"]
    with pytest.raises(InputError, match="Give a multilingual --teacher"):
        adapt(GERMAN, rely_on="teacher")


def test_evaluation_gives_the_figures_for_each_value_of_a_column(dual_model):
    texts = ["soup", "", "goal", "moon", "star"]
    chosen = [row["label"] for row in Classifier.load(dual_model).predict(texts, LABELS)]
    wrong = next(label for label in LABELS if label != chosen[3])
    rows = {
        "text": texts,
        "label": [chosen[0], "food", chosen[2], wrong, chosen[4]],
        "lang": ["en", "de", "de", "de", None],
    }
    by = pipeline.evaluate(rows, LABELS, model=dual_model, by="lang").by
    assert {value: (m.documents, m.accuracy) for value, m in by.items()} == {"": (1, 1), "de": (2, 0.5), "en": (1, 1)}
    with pytest.raises(InputError, match=r"no column 'tongue'.*--by"):
        pipeline.evaluate(rows, LABELS, model=dual_model, by="tongue")
