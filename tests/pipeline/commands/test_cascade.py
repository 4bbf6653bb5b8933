"""A cascade is one saved model, which scores, resumes, registers and serves like any other."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.commands.adapt.run import run_adaptation
from pipeline.settings.training import AdaptSettings
from pipeline.tracking.registry import fetch_version
from tars_model import Classifier
from tars_model.adapt.recipe import Recipe
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.classifiers.linear_head import doubt
from tars_model.pyfunc import TarsPyfunc
from tests.adapting import NAMED, ROWS, UNSEEN, accuracy
from tests.tiny import write_parquet

MIXED = [*UNSEEN["text"], *(f"{one} {other}" for one, other in zip(UNSEEN["text"], UNSEEN["text"][1:], strict=False))]


@pytest.fixture(scope="module")
def cascade(tmp_path_factory, clustering_encoder):
    """It is cut so that a quarter of MIXED goes on."""
    folder = tmp_path_factory.mktemp("cascade")
    places = {"output": folder / "model", "storage": folder / "kept", "register": "cascade"}
    settings = AdaptSettings.gather(inputs=ROWS, labels=NAMED, teacher="none", encoder=clustering_encoder, **places)
    result = run_adaptation(settings, Recipe(large_corpus=600))
    assert result.kind == "cascade"
    assert result.static_agreement > 0.95
    card = json.loads((folder / "model/tars.json").read_text())
    static = Classifier.load(result.output)._tokenise(pa.array(MIXED)).static
    card["head"]["most_doubt"] = float(np.quantile(doubt(static), 0.75))
    (folder / "model/tars.json").write_text(json.dumps(card))
    return folder / "model"


def test_the_unsure_texts_get_the_dual_students_scores_whatever_else_is_scored(cascade):
    checkpoint = Checkpoint.open(cascade)
    dual = Classifier.load(replace(checkpoint, card=replace(checkpoint.card, kind="dual"))).score(MIXED, NAMED)
    classifier = Classifier.load(cascade)
    scores = classifier.score(MIXED, NAMED)
    assert scores.passed_on == np.isclose(scores.values, dual.values, rtol=1e-5, atol=0).all(1).sum() == 45
    alone = [classifier.score([text], NAMED).values[0] for text in MIXED[80:110]]
    np.testing.assert_allclose(alone, scores.values[80:110], atol=1e-5)
    np.testing.assert_allclose(classifier.score(MIXED, ["with", "new"]).values[:, 0], scores.values[:, 2], atol=1e-5)
    assert accuracy(cascade, NAMED) > 0.95


def test_the_one_pass_over_a_texts_words_equals_the_product_with_its_tf_idf(cascade):
    classifier = Classifier.load(cascade)
    head = classifier.static
    tokens = classifier.tokens_of(pa.array([*MIXED, "unheard of", "soup soup soup"]))
    plain = head.vocabulary.tf_idf(tokens) @ head.words_UC + head.bias_C
    np.testing.assert_allclose(head.word_logits(tokens), plain, atol=1e-4)


def test_a_run_says_what_share_went_on_and_records_the_arithmetic_that_the_model_has_passed(cascade, tmp_path):
    corpus = write_parquet(tmp_path / "a.parquet", {"text": MIXED})
    options = {"model": cascade, "output": tmp_path / "out", "track": False}
    first = pipeline.score(corpus, NAMED, limit=100, **options)
    second = pipeline.score(corpus, NAMED, **options)
    assert (first.scored, second.scored, first.passed_on + second.passed_on) == (100, 79, 45)
    assert json.loads((tmp_path / "out/_manifest.json").read_text())["runtimes"] == [{"device": "cpu", "dtype": "int8"}]
    assert Classifier.load(cascade, dtype="float32").runtime.dtype == "float32"
    expected = [row["label"] for row in Classifier.load(cascade).predict(MIXED, NAMED)]
    assert pq.read_table(tmp_path / "out")["label"].to_pylist() == expected


def test_it_is_served_and_can_be_trained_further(cascade, tmp_path):
    served = TarsPyfunc(fetch_version("models:/cascade/1")[2])
    assert served.predict(UNSEEN["text"][:3])["label"].tolist() == UNSEEN["label"][:3]
    trained = pipeline.finetune(UNSEEN, NAMED, tmp_path / "trained", model=cascade, epochs=1, runner="local")
    card = json.loads((tmp_path / "trained/tars.json").read_text())
    assert (card["kind"], card["format_version"], "head" in card) == ("dual", 1, False)
    assert accuracy(trained.output, NAMED) > 0.9
