import json
import subprocess
import sys

import numpy as np
import pytest

import pipeline
from pipeline.tracking.registry import register_run
from pipeline.tracking.store import mlflow_client
from tars_model import Classifier, InputError
from tars_model.engines.runtime import has_cuda
from tests.tiny import LABELS, WORDS, toy_rows, write_parquet

UNSEEN = toy_rows(90, seed=3)


@pytest.fixture(scope="module")
def lesson(tmp_path_factory, toy_teacher):
    folder = tmp_path_factory.mktemp("lesson")
    rows = toy_rows(900)
    # A file for each topic, so that a sample from the start of the corpus would teach only one.
    for topic in range(3):
        write_parquet(folder / f"corpus/{topic}.parquet", {"text": rows["text"][topic::3]})
    return {
        "inputs": folder / "corpus",
        "labels": LABELS,
        "teacher": toy_teacher,
        "storage": folder,
        "sample": 200,
    }


@pytest.fixture(scope="module")
def students(tmp_path_factory, lesson, dual_model):
    folder = tmp_path_factory.mktemp("students")
    dual = pipeline.distill(**lesson, student=dual_model, layers=1, output=folder / "dual", static_sample=50_000)
    teachers_scores = {file: file.stat().st_ino for file in lesson["storage"].glob("teacher-scores/*")}
    static = pipeline.distill(**lesson, student="static", encoder=dual_model, output=folder / "static", register="fast")
    assert teachers_scores
    assert teachers_scores == {file: file.stat().st_ino for file in lesson["storage"].glob("teacher-scores/*")}
    return {"dual": dual, "static": static}


@pytest.mark.parametrize("kind", ["dual", "static"])
def test_a_student_learns_the_task_with_no_labels(students, kind):
    result = students[kind]
    assert result.kind == kind
    assert result.held_out == sum(label.support for label in result.labels.values()) == 30
    assert result.agreement > 0.85
    scores = np.asarray(Classifier.load(result.output).score(UNSEEN["text"], LABELS))
    assert ((scores >= 0.5) == np.eye(3)[np.arange(90) % 3]).mean() > 0.9


def test_a_changed_catalog_or_dtype_never_gets_what_was_kept_for_another(students, lesson, dual_model, tmp_path):
    renamed = {label.upper(): label for label in LABELS}
    for name, options in {"renamed": {"labels": renamed}, "coarse": {"dtype": "int8"}}.items():
        pipeline.distill(**lesson | options, student=dual_model, layers=1, output=tmp_path / name)
    saved = json.loads((tmp_path / "renamed/catalog.json").read_text())
    assert [label["id"] for label in saved] == list(renamed)
    assert len(list(lesson["storage"].glob("teacher-scores/*"))) == 3 * 4


def test_an_untaught_label_makes_a_dual_student_warn_and_a_static_one_refuse(students, caplog):
    assert Classifier.load(students["dual"].output).score(["soup"], ["food", "cooking"]).values.shape == (1, 2)
    assert "was not taught 'cooking'" in caplog.text
    with pytest.raises(InputError, match="was not taught 'cooking'"):
        Classifier.load(students["static"].output).score(["soup"], ["food", "cooking"])


def test_a_static_student_scores_any_subset_of_its_labels_without_torch(students, tmp_path, monkeypatch):
    monkeypatch.setenv("TARS_HOME", str(tmp_path))
    script = """
import json, sys
sys.modules.update(torch=None, transformers=None, onnxruntime=None)
import pipeline.runners.scoring.dataflow
from tars_model import Classifier
print(json.dumps(Classifier.load(sys.argv[1]).score(["rocket moon"], "space,sport").values.tolist()))
"""
    subset = json.loads(subprocess.check_output([sys.executable, "-c", script, students["static"].output]))
    whole = Classifier.load(students["static"].output).score(["rocket moon"], LABELS).values
    np.testing.assert_allclose(subset, whole[:, [2, 0]], atol=1e-6)


def test_a_student_is_promoted_like_any_model_and_a_floor_can_refuse_it(students, tmp_path):
    right = write_parquet(tmp_path / "right.parquet", UNSEEN)
    wrong = write_parquet(tmp_path / "wrong.parquet", UNSEEN | {"label": np.roll(UNSEEN["label"], 1)})
    assert not pipeline.promote("fast", 1, data=wrong, labels=LABELS, floor=0.5).promoted
    with pytest.raises(InputError, match="no alias 'champion'"):
        pipeline.predict("soup", LABELS, model="models:/fast@champion")
    assert pipeline.promote("fast", 1, data=right, labels=LABELS, floor=0.5, margin=-0.1).promoted
    assert pipeline.predict("soup bread", LABELS, model="models:/fast@champion").predictions[0]["label"] == "food"
    with pytest.raises(InputError, match="no previous holder"):
        pipeline.rollback("fast")
    for reference, message in [
        ("models:/fast/9", "no version 9"),
        ("models:/slow/1", "No model 'slow'"),
        ("models:/fast", "names no version"),
    ]:
        with pytest.raises(InputError, match=message):
            pipeline.predict("soup", LABELS, model=reference)


def test_a_new_label_and_a_first_promotion_are_both_measured_against_something(students, lesson, tmp_path):
    """The static student holds one alias and cannot score the new label. The other alias has no holder."""
    rows = UNSEEN | {"label": ["new" if label == "food" else label for label in UNSEEN["label"]]}
    labels = {"sport": "sport", "space": "space", "new": "food today"}
    renamed, right = (write_parquet(tmp_path / f"{n}.parquet", columns) for n, columns in enumerate([rows, UNSEEN]))
    with mlflow_client() as client:
        for student in ("static", "dual"):
            register_run(client, "both", students[student].run_id, "model")
    first = pipeline.promote("both", 1, data=right, labels=LABELS, margin=-0.1)
    teacher = pipeline.evaluate(right, LABELS, model=lesson["teacher"])
    assert (first.promoted, first.holder, first.origin) == (True, None, teacher.accuracy)

    second = pipeline.promote("both", 2, data=renamed, labels=labels)
    assert (second.promoted, second.holder <= 2 / 3) == (True, True)
    assert any("was not taught 'new', and is counted as never choosing" in warning for warning in second.warnings)
    pipeline.rollback("both")
    assert pipeline.promote("both", 2, data=renamed, labels=labels, template="about {}").holder == 0


@pytest.mark.skipif(has_cuda(), reason="this machine has a GPU")
def test_the_drivers_steps_of_a_run_on_gpus_need_none(students, lesson, dual_model, tmp_path, monkeypatch):
    # The teacher's scores and the dual student are in storage by now, so only the driver's steps are left.
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:9")
    result = pipeline.distill(**lesson, student="static", encoder=dual_model, output=tmp_path / "out", device="cuda")
    assert result.agreement == students["static"].agreement


def test_evaluation_reports_the_shortlists_recall(tmp_path, nli_model, dual_model):
    data = write_parquet(tmp_path / "a.parquet", UNSEEN)
    result = pipeline.evaluate(data, WORDS, model=nli_model, shortlist=7, shortlist_model=dual_model)
    ranking = np.argsort(-np.asarray(Classifier.load(dual_model).score(UNSEEN["text"], WORDS)))
    ranks = (ranking == (np.arange(90) % 3)[:, None]).argmax(1)
    assert result.shortlist_recall == (ranks < 7).mean()
    assert result.shortlist_recall_by_size == {size: (ranks < size).mean() for size in (1, 2, 3, 5, 7, 10, 20)}


def test_a_corpus_too_small_to_learn_from_is_refused(tmp_path, lesson):
    corpus = write_parquet(tmp_path / "a.parquet", {"text": ["goal", None, "goal"] * 20})
    with pytest.raises(InputError, match="only 1 distinct text"):
        pipeline.distill(**lesson | {"inputs": corpus}, output=tmp_path / "student")
