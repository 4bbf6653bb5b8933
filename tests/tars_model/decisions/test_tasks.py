import numpy as np
import pytest

import pipeline
from tars_model import Catalog, Classifier, InputError, Label
from tests.tars_model.decisions.test_decider import decide
from tests.tiny import FILLER, LABELS, toy_rows, write_parquet

TASKS = {"topic": LABELS, "word": FILLER}
CATALOG = Catalog(Label(id_, task=task) for task, ids in TASKS.items() for id_ in ids)
TEXTS = toy_rows(20)["text"]


def test_each_task_is_decided_on_its_own():
    catalog = Catalog([Label("a", task="x"), Label("c", "", 0.3, "y"), Label("b", task="x"), Label("d", task="y")])
    values = [[0.5, 0.4, 0.9, 0.1], [0.6, 0.2, 0.6, 0.1], [0.1, 0.1, 0.2, 0.7], [np.nan] * 4]
    assert [(r["label"], r["labels"], r["label_x"], r["label_y"]) for r in decide(catalog, values, top_k=1)] == [
        ("b", ["b", "c"], "b", "c"),
        ("a", ["a"], "a", None),
        ("d", ["d", "b"], "b", "d"),
        (None, [], None, None),
    ]
    [row] = decide(catalog, values[:1], multi_label=True)
    assert (row["labels"], row["label_x"], row["label_y"]) == (["b", "a", "c"], "b", "c")


@pytest.mark.parametrize("shortlist", [None, 4])
def test_one_pass_gives_the_labels_of_a_pass_for_each_task(nli_model, dual_model, shortlist):
    classifier = Classifier.load(nli_model, shortlist=shortlist, shortlist_model=dual_model)
    together = classifier.predict(TEXTS, CATALOG)
    for task, ids in TASKS.items():
        assert [row[f"label_{task}"] for row in together] == [row["label"] for row in classifier.predict(TEXTS, ids)]
    assert len(together[0]["scores"]) == 3 + (shortlist or 10)


def test_evaluation_judges_a_row_on_the_tasks_that_it_is_labelled_for(tmp_path, nli_model):
    rows = Classifier.load(nli_model).predict(TEXTS, CATALOG)
    labels = [row["labels"][: 1 + number % 2] for number, row in enumerate(rows)]
    labels[0] = [next(id_ for id_ in LABELS if id_ != rows[0]["label_topic"])]
    result = pipeline.evaluate(
        write_parquet(tmp_path / "a.parquet", {"text": TEXTS, "labels": labels}), CATALOG, model=nli_model
    )
    assert (result.multi_label, result.accuracy) == (False, 19 / 20)


@pytest.mark.parametrize(("second", "message"), [("", "but not 'b'"), ("Topic", "'Topic' and 'topic'")])
def test_a_missing_or_misspelt_task_is_refused(tmp_path, second, message):
    (tmp_path / "labels.csv").write_text(f"id,task\na,topic\nb,{second}\n")
    with pytest.raises(InputError, match=rf"labels\.csv .*{message}"):
        pipeline.predict("goal", tmp_path / "labels.csv")
