"""One catalog with a single task, a multi task and a scale, from labelled rows to the served model."""

import mlflow.pyfunc
import numpy as np
import pytest

import pipeline
from benchmarks.services import printed_by_tars
from pipeline.tracking.store import mlflow_client
from tars_model import Catalog, InputError, Label
from tests.inputs import open_data
from tests.tiny import LABELS, toy_rows, write_parquet

GRADES = ["the", "this", "with"]
TAGS = ["new", "today"]
SCALE = [Label(id_, task="size", task_type="scale") for id_ in GRADES]
TOPICS = [Label(id_, task="topic") for id_ in LABELS]
CATALOG = Catalog([*TOPICS, Label("new", task="tag", task_type="multi"), Label("today", task="tag"), *SCALE])


def mixed_rows(count, seed):
    """Return rows whose texts name their own grade and tags."""
    generator = np.random.default_rng(seed)
    extras = [[GRADES[generator.integers(3)], *(tag for tag in TAGS if generator.random() < 0.4)] for _ in range(count)]
    words = {"sport": "goal", "food": "soup", "space": "moon"}
    rows = list(zip(toy_rows(count)["label"], extras, strict=True))
    return {"text": [" ".join([words[topic], *own]) for topic, own in rows], "labels": [[t, *own] for t, own in rows]}


ROWS = mixed_rows(120, seed=1)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, dual_model):
    """Two versions, of which the first has hardly learnt."""
    folder = tmp_path_factory.mktemp("mixed")
    options = {"model": dual_model, "register": "mixed", "validation": mixed_rows(30, seed=2), "runner": "local"}
    pipeline.finetune(mixed_rows(64, seed=0), CATALOG, folder / "1", epochs=1, learning_rate=1e-9, **options)
    return pipeline.finetune(mixed_rows(64, seed=0), CATALOG, folder / "2", epochs=20, learning_rate=5e-3, **options)


def test_training_and_evaluation_follow_each_tasks_type(trained, tmp_path):
    assert trained.validation["mean_absolute_error"] < 0.1
    result = pipeline.evaluate(ROWS, CATALOG, model=trained.output, report=tmp_path / "page.html")
    assert not result.multi_label
    assert {name: task.metric for name, task in result.tasks.items()} == {
        "size": "mean_absolute_error",
        "tag": "micro_f1",
        "topic": "accuracy",
    }
    assert result.mean_task_score > 0.95
    assert result.intervals["mean_absolute_error"].value == result.mean_absolute_error < 0.1


def test_calibration_gives_grades_no_threshold_and_holds_only_for_the_types_that_it_saw(trained, tmp_path):
    data = write_parquet(tmp_path / "a.parquet", ROWS)
    file = tmp_path / "labels.csv"
    assert set(pipeline.calibrate(data, CATALOG, file, model=trained.output).thresholds) == {*LABELS, *TAGS}
    code, shown = printed_by_tars("calibrate", data, "--labels", file, "--output", file, "--model", trained.output)
    assert code == 0
    assert "--multi-label" not in shown
    _, shown = printed_by_tars("evaluate", data, "--labels", file, "--model", trained.output)
    assert "Task size: mean absolute error 0.0" in shown
    file.write_text(file.read_text().replace("multi", "single"))
    with pytest.raises(InputError, match=r"'new', 'today' were calibrated with another wording, task_type"):
        pipeline.predict("goal", file, model=trained.output)
    with pytest.raises(InputError, match="only scales"):
        pipeline.calibrate(data, SCALE, tmp_path / "scale.csv", model=trained.output)


@pytest.mark.usefixtures("trained")
def test_promotion_wants_a_lower_error_on_a_scale_and_says_when_a_gain_may_be_chance():
    grades = {"text": ROWS["text"], "label": [labels[1] for labels in ROWS["labels"]]}
    on_scale = {"data": grades, "labels": SCALE, "compare_origin": False}
    assert not pipeline.promote("mixed", 1, floor=0.2, **on_scale).promoted
    assert pipeline.promote("mixed", 1, floor=2, **on_scale).within_chance is None
    few = pipeline.promote("mixed", 2, limit=4, margin=1, **on_scale)
    assert few.within_chance
    assert "within chance" in few.reason
    better = pipeline.promote("mixed", 2, **on_scale)
    assert (better.metric, better.promoted, better.within_chance) == ("mean_absolute_error", True, False)
    assert better.candidate < better.holder
    worse = pipeline.promote("mixed", 1, data=ROWS, labels=CATALOG)
    assert (worse.metric, worse.promoted) == ("mean_task_score", False)
    with pytest.raises(InputError, match="has no grade"):
        pipeline.promote("mixed", 2, data=toy_rows(6), labels=LABELS, metric="mean_absolute_error")


def test_the_served_model_has_each_tasks_columns_whatever_labels_are_asked_for(trained, tmp_path):
    with mlflow_client() as client:
        model = mlflow.pyfunc.load_model(client.download_artifacts(trained.run_id, "model", tmp_path))
    whole = model.predict(["soup with new today", ""])
    assert list(whole) == model.metadata.get_output_schema().input_names()
    assert (whole["label_topic"][0], whole["label_size"][0]) == ("food", "with")
    assert set(TAGS) < set(whole["labels"][0])
    assert whole["value_size"].isna().tolist() == [False, True]
    some = model.predict(["soup with new"], params={"labels": ["today", *reversed(GRADES)], "force_label": True})
    assert some["value_size"][0] > 2.5
    assert some["label_topic"][0] is some["label_tag"][0] is None


def test_only_a_task_with_no_type_becomes_multi_label_by_its_rows():
    def multi_label(labels):
        data = open_data({"text": ["goal"], "labels": [labels]}, CATALOG)
        list(data)
        return data.multi_label

    assert not multi_label(["sport", "new", "today", "the"])
    assert multi_label(["sport", "food"])
    with pytest.raises(InputError, match="'the', 'this', whose task_type is scale"):
        multi_label(["the", "this"])


@pytest.mark.parametrize(("task_type", "kept"), [("multi", [[0], []]), ("scale", [[0]])])
def test_an_empty_cell_is_an_answer_for_several_labels_and_none_for_a_scale(task_type, kept):
    catalog = Catalog([Label("a", task_type=task_type), Label("b")])
    data = open_data({"text": ["one", "two"], "label": ["a", ""]}, catalog, empty_is_none=task_type == "scale")
    assert [labels for _, batch in data for labels in batch] == kept


def test_datasets_of_different_types_train_together_and_save_a_catalog_of_neither(tmp_path, encoder):
    grades = [Label(id_, task_type="scale") for id_ in GRADES]
    datasets = [
        {"data": {"text": GRADES, "label": GRADES}, "labels": grades},
        {"data": toy_rows(3), "labels": [Label(id_, task_type="single") for id_ in LABELS]},
    ]
    pipeline.finetune(output=tmp_path / "model", datasets=datasets, model=encoder, epochs=1)
    assert Catalog.load(tmp_path / "model/catalog.json").task_types() == {None: "single"}
