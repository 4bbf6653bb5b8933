"""A first promotion, and what training and promotion tell MLflow. Nothing here needs Ray."""

import json
import shutil
from functools import partial

import pyarrow.parquet as pq
import pytest

import pipeline
from benchmarks.services import tars_in_process
from pipeline.models.model import Model
from pipeline.tracking.registry import holder_of
from pipeline.tracking.store import mlflow_client
from tars_model import Classifier, InputError, TarsError
from tests.tiny import LABELS, toy_rows, write_parquet

TEXTS = toy_rows(60, seed=4)["text"]
TRAINED = [f"{text} zq{row}x" for row, text in enumerate(toy_rows(30)["text"])]


@pytest.fixture(scope="module", autouse=True)
def home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TARS_HOME", str(folder := tmp_path_factory.mktemp("home")))
        yield folder


@pytest.fixture(scope="module")
def base(tmp_path_factory, dual_model):
    return shutil.copytree(dual_model, tmp_path_factory.mktemp("models") / "base")


@pytest.fixture(scope="module")
def answers(base):
    return [row["label"] for row in Classifier.load(base).predict(TEXTS, LABELS)]


@pytest.fixture(scope="module")
def narrow(home, base, answers):
    """A model that had no example of its base model's commonest answer."""
    others = [label for label in LABELS if label != max(LABELS, key=answers.count)]
    rows = {"text": TRAINED, "label": others * 15}
    return pipeline.finetune(rows, LABELS, base.parent / "narrow", model=base, runner="local", register="narrow")


@pytest.fixture
def promote(narrow, answers, request):
    """Promote it to an alias of this test's own, on rows that its base model gets all right."""
    alias = request.node.originalname
    rows = {"text": TEXTS, "label": answers}
    return lambda **options: pipeline.promote("narrow", 1, **{"data": rows, "labels": LABELS, "alias": alias} | options)


def test_a_first_promotion_that_loses_to_its_origin_exits_with_3(narrow, answers, base, tmp_path):
    data = write_parquet(tmp_path / "a.parquet", {"text": TEXTS, "label": answers})
    code, result = tars_in_process("promote", "narrow", 1, "--data", data, "--labels", ",".join(LABELS))
    assert code == 3
    with mlflow_client() as client:
        assert holder_of(client, "narrow", "champion") is None
        assert client.get_model_version("narrow", "1").tags["tars.decision.champion"] == "refused"
    assert result["holder"] is None
    assert result["origin_model"] == str(base)
    assert result["origin"] == 1
    dropped = max(LABELS, key=answers.count)
    assert result["never_chosen"] == [dropped]
    worst = {"label": dropped, "holder_f1": 1, "candidate_f1": 0, "support": answers.count(dropped)}
    assert result["worse_labels"][0] == worst


def test_the_margin_counts_against_the_origin_as_against_a_holder(promote):
    refused = promote()
    loss = refused.origin - refused.candidate
    assert not promote(margin=-loss + 0.01).promoted
    assert promote(margin=-loss).promoted


def test_the_comparison_can_be_switched_off(promote):
    result = promote(compare_origin=False)
    assert result.promoted
    assert result.origin is None


def test_an_origin_that_is_gone_is_warned_of_and_decides_nothing(promote, base):
    moved = base.rename(base.with_name("moved"))
    try:
        result = promote()
    finally:
        moved.rename(base)
    assert result.promoted
    assert "is not compared" in result.warnings[-1]


def test_an_outage_never_lets_a_candidate_through(promote, base, monkeypatch):
    resolve = Model.resolve

    def unreachable(reference):
        if reference == str(base):
            raise TarsError("The store is down.")
        return resolve(reference)

    monkeypatch.setattr(Model, "resolve", unreachable)
    with pytest.raises(TarsError, match="The store is down"):
        promote()


def test_a_model_that_was_adapted_with_no_teacher_is_compared_with_its_encoder(base, answers, tmp_path):
    pipeline.adapt(toy_rows(60), LABELS, tmp_path / "model", teacher="none", encoder=base, register="untaught")
    result = pipeline.promote("untaught", 1, data={"text": TEXTS, "label": answers}, labels=LABELS)
    assert result.origin_model == str(base)
    assert result.candidate < result.origin == 1
    assert not result.promoted


def test_a_stopped_run_finishes_with_its_calibrated_model_before_the_new_one_is_refused(base, answers, tmp_path):
    rows = {"text": TEXTS, "label": answers}

    def promote_new(seed):
        made = pipeline.finetune(rows, LABELS, tmp_path / str(seed), model=base, epochs=1, seed=seed, register="moving")
        assert pipeline.promote("moving", made.version, data=rows, labels=LABELS, margin=-1).promoted

    promote_new(1)
    model = "models:/moving@champion"
    catalog = pipeline.calibrate(rows, LABELS, tmp_path / "labels.csv", model=model).output
    corpus, out = write_parquet(tmp_path / "corpus/a.parquet", rows), tmp_path / "out"
    score = partial(pipeline.score, corpus, catalog, out, model=model, on_change="rescore", runner="local", track=False)
    score()
    finished = pq.read_table(out)
    for file in [out / "_SUCCESS", *out.glob("part-*")]:
        file.unlink()
    (out / "_manifest.json").write_text(
        json.dumps(json.loads((out / "_manifest.json").read_text()) | {"running": True})
    )

    promote_new(2)
    with pytest.raises(InputError, match="calibrated for another model"):
        score()
    assert (out / "_SUCCESS").exists()
    assert pq.read_table(out) == finished


def test_no_text_reaches_mlflow_unless_a_report_is_asked_for(promote, home, answers):
    def stored_texts():
        stored = b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file())
        return [text for text in TRAINED if text.encode() in stored]

    rows = {"text": TRAINED, "label": answers[:30]}
    promote(data=rows, floor=1)
    assert (home / "mlflow.db").exists()
    assert stored_texts() == []

    result = promote(data=rows, attach_report=True)
    with mlflow_client() as client:
        assert {file.path for file in client.list_artifacts(result.run_id)} == {"report.html", "origin-report.html"}
    assert stored_texts()


def test_measuring_on_training_rows_is_warned_of_with_their_number(narrow, promote, tmp_path):
    retyped = [f" {text}\n".replace(" ", "  ") for text in TRAINED[:10]]
    rows = toy_rows(30) | {"text": retyped + TEXTS[:20]}
    for result in [
        pipeline.evaluate(rows, LABELS, model=narrow.output),
        pipeline.calibrate(rows, LABELS, tmp_path / "labels.csv", model=narrow.output),
        promote(data=rows),
    ]:
        assert result.trained_on == 10
        assert any(warning.startswith("10 of the 30 rows") for warning in result.warnings)
