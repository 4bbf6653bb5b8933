"""--tree through every command, on the toy topics under two roots."""

import re
from collections import Counter

import mlflow.pyfunc
import numpy as np
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.models import scorer
from pipeline.tracking.store import mlflow_client
from tars_model import Catalog, Classifier
from tests.learners import learner_for, trained
from tests.tiny import assert_same_rows, toy_rows, write_parquet

ROWS = toy_rows(240)
UNSEEN = toy_rows(60, seed=3)
PATHS = {"sport": ["today", "sport"], "food": ["today", "food"], "space": ["new", "space"]}
TREE = "today: [sport, food]\nnew: [space]\n"


@pytest.fixture(scope="module")
def topical(tmp_path_factory, dual_model):
    trained(folder := tmp_path_factory.mktemp("models") / "dual", learner_for(dual_model, "dual", steps=60))
    return folder


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree.yaml").write_text(TREE)
    return {"labels": tmp_path / "tree.yaml", "tree": True}


def test_scoring_gives_real_paths_and_the_report_counts_that_add_up(tmp_path, tree, topical):
    corpus = write_parquet(tmp_path / "a.parquet", ROWS | {"path": ROWS["id"]})
    result = pipeline.score(corpus, **tree, output=tmp_path / "out", model=topical, keep="path", track=False)
    rows = pq.read_table(tmp_path / "out").to_pylist()
    assert all(row["path"] == PATHS[row["label"]] and row["input_path"] == row["id"] for row in rows)
    assert result.never_chosen == []

    middle = float(np.median([row["score"] for row in rows]))
    options = {"model": topical, "threshold": middle, "reuse": tmp_path / "out", "track": False}
    assert pipeline.score(corpus, **tree, output=tmp_path / "cut", **options).pairs == 0
    cut = pq.read_table(tmp_path / "cut").to_pylist()
    assert all(row["path"] == whole["path"][: len(row["path"])] for row, whole in zip(cut, rows, strict=True))
    pipeline.report(tmp_path / "cut", tmp_path / "page.html")
    section = (tmp_path / "page.html").read_text().split('id="tree"')[1].split("</section>")[0]
    shown = {name: int(count) for name, count in re.findall(r"<span>(\w+)</span> <span>(\d+)</span>", section)}
    assert shown == Counter(node for row in cut for node in row["path"])
    pipeline.report(tmp_path / "out", review=tmp_path / "review.csv")
    assert pipeline.evaluate(tmp_path / "review.csv", **tree, model=topical).level_accuracy == [1, 1]


def test_a_pair_model_scores_only_promising_branches_and_reuses_them(tmp_path, nli_model, topical, monkeypatch):
    monkeypatch.setattr(scorer, "TREE_SHORTLIST", 4)
    labels = {"today": ["sport", "food"], "new": {"space": ["moon", "star"]}}
    options = {"model": nli_model, "shortlist_model": topical, "tree": True, "track": False}
    assert pipeline.score(UNSEEN, labels, tmp_path / "first", **options).pairs == 4 * 60
    catalog = Catalog.load(labels, tree=True)
    whole = np.asarray(Classifier.load(nli_model).score(UNSEEN["text"], catalog))
    for row, expected in zip(pq.read_table(tmp_path / "first").to_pylist(), whole, strict=True):
        assert row["label"] in ("sport", "food", "moon", "star")
        scores = {score["label"]: score["score"] for score in row["scores"]}
        assert scores == pytest.approx({id_: expected[catalog.positions[id_]] for id_ in scores}, abs=1e-5)

    labels["today"].append("soup")
    fresh = pipeline.score(UNSEEN, labels, tmp_path / "fresh", **options)
    assert (
        0 < pipeline.score(UNSEEN, labels, tmp_path / "reused", reuse=tmp_path / "first", **options).pairs < fresh.pairs
    )
    assert_same_rows(pq.read_table(tmp_path / "reused"), pq.read_table(tmp_path / "fresh"))


@pytest.mark.parametrize("student", ["auto", "static"])
def test_adapting_learns_the_tree_with_a_teacher_that_knows_none(tmp_path, tree, topical, student):
    examples = [{"text": text, "label": "today"} for text in ROWS["text"][:2]]
    options = {"teacher": topical, "encoder": topical, "student": student, "examples": examples}
    result = pipeline.adapt(ROWS, **tree, output=tmp_path / "model", **options)
    assert (result.relied_on, result.shares) == (
        ["names", "examples", "corpus"],
        pytest.approx({"today": 2 / 3, "new": 1 / 3}, abs=0.05),
    )
    assert pipeline.evaluate(UNSEEN, **tree, model=result.output).hierarchical_f1 > 0.9


def test_a_tuned_model_is_calibrated_promoted_and_served(tmp_path, tmp_path_factory, tree, dual_model):
    coarse = [PATHS[label][0] if row % 4 == 0 else label for row, label in enumerate(ROWS["label"])]
    options = {"model": dual_model, "learning_rate": 3e-3, "register": "tree"}
    model = pipeline.finetune(ROWS | {"label": coarse}, **tree, output=tmp_path / "model", **options).output
    measured = pipeline.evaluate(UNSEEN, **tree, model=model, report=tmp_path / "page.html")
    assert not measured.multi_label
    assert len(measured.level_accuracy) == 2
    assert measured.accuracy > 0.9

    calibrated = pipeline.calibrate(UNSEEN, **tree, output=tmp_path / "calibrated.csv", model=model)
    catalog = Catalog.load(calibrated.output, tree=True)
    assert [label.parent for label in catalog] == [None, "today", "today", None, "new"]
    again = pipeline.evaluate(UNSEEN, calibrated.output, tree=True, model=model)
    assert again.hierarchical_f1 > 0.9

    assert pipeline.promote("tree", 1, data=UNSEEN, **tree, floor=0.9).promoted
    with mlflow_client() as client:
        packaged = client.download_artifacts(
            client.get_model_version("tree", "1").run_id, "model", str(tmp_path_factory.mktemp("served"))
        )
    served = mlflow.pyfunc.load_model(packaged)
    assert served.predict(["soup bread oven"])["path"].tolist() == [["today", "food"]]
    assert served.predict(["soup bread oven"], params={"labels": ["sport"]})["path"].tolist() == [["today", "sport"]]
    assert served.predict(["soup bread oven"], params={"labels": ["new"]})["path"].tolist() == [["new"]]


def test_calibration_foretells_evaluation_where_rows_name_an_inner_node(tmp_path, topical):
    labels = {"today": ["sport", "food"], "space": ["moon", "star"]}
    foretold = pipeline.calibrate(ROWS, labels, tmp_path / "a.csv", tree=True, model=topical)
    measured = pipeline.evaluate(ROWS, tmp_path / "a.csv", tree=True, model=topical)
    assert (foretold.accuracy, foretold.precision) == pytest.approx((measured.accuracy, measured.precision), abs=0.05)


def test_a_flat_holder_is_measured_on_the_names_that_it_knows(tmp_path, tree, topical, dual_model):
    pipeline.adapt(
        ROWS, list(PATHS), tmp_path / "flat", teacher="none", student="static", encoder=topical, register="two"
    )
    assert pipeline.promote("two", 1, data=UNSEEN, labels=list(PATHS), compare_origin=False).promoted
    pipeline.finetune(toy_rows(3), **tree, output=tmp_path / "poor", model=dual_model, epochs=1, register="two")
    result = pipeline.promote("two", 2, data=UNSEEN, **tree)
    assert result.holder > 0.9
    assert not result.promoted


def test_both_layouts_give_the_same_best_label_among_several(tmp_path, tree, nli_model):
    for layout in ("documents", "pairs"):
        options = {"model": nli_model, "multi_label": True, "threshold": 0.1, "layout": layout, "track": False}
        pipeline.score(UNSEEN, **tree, output=tmp_path / layout, **options)
    drift = pipeline.report(tmp_path / "pairs", tmp_path / "page.html", against=tmp_path / "documents").drift
    assert (drift.common, drift.relabelled) == (60, 0)
