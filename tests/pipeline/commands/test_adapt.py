"""Adapting on the toy task. The encoder knows its topics, and the scripted teacher answers as a test tells it to."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import pipeline
from benchmarks.services import printed_by_tars
from pipeline.commands.adapt import corpus, run
from pipeline.settings.training import AdaptSettings
from tars_model import Catalog, Classifier, InputError, Label
from tests.learners import learner_for, trained
from tests.openai_server import openai_server
from tests.tiny import LABELS, TOPICS, toy_rows, write_parquet

ROWS = toy_rows(600)
UNSEEN = toy_rows(90, seed=3)


def topic_of(text):
    return next(topic for topic, words in TOPICS.items() if set(words) & set(text.split()))


def accuracy(model, labels=LABELS, true=UNSEEN["label"], column="label"):
    rows = Classifier.load(model).predict(UNSEEN["text"], labels)
    return np.mean([row[column] == label for row, label in zip(rows, true, strict=True)])


def printed_by_adapt(given, *flags):
    paths = [part for name in ("output", "encoder", "storage") for part in (f"--{name}", given[name])]
    return printed_by_tars("adapt", given["inputs"], *paths, *flags)


@pytest.fixture(scope="module")
def models(tmp_path_factory, encoder, dual_model):
    folder = tmp_path_factory.mktemp("models")
    trained(folder / "teacher", learner_for(encoder, "pair", steps=150))
    trained(folder / "encoder", learner_for(dual_model, "dual", steps=60))
    return folder


@pytest.fixture
def given(tmp_path, models):
    inputs = write_parquet(tmp_path / "corpus/a.parquet", ROWS).parent
    return {"inputs": inputs, "output": tmp_path / "model", "encoder": models / "encoder", "storage": tmp_path / "kept"}


def test_it_learns_says_what_it_found_and_is_an_ordinary_model(given, models):
    options = given | {"labels": LABELS, "teacher": models / "teacher", "teacher_sample": 100}
    result = pipeline.adapt(**options, register="adapted")
    assert (result.kind, result.relied_on, result.held_out) == ("dual", ["names", "corpus", "teacher"], 15)
    assert min(result.agreement, result.corpus_agreement, accuracy(result.output)) > 0.9
    assert result.shares == pytest.approx(dict.fromkeys(LABELS, 1 / 3), abs=0.05)
    assert {id_: list(map(topic_of, texts)) for id_, texts in result.typical_texts.items()} == {
        x: [x] * 3 for x in LABELS
    }
    assert result.typical_texts["food"][0] not in (given["output"] / "training.json").read_text()
    assert pipeline.promote("adapted", 1, data=UNSEEN, labels=LABELS, floor=0.9).promoted
    again = pipeline.adapt(**options)
    assert (again.trained, again.typical_texts) == (False, result.typical_texts)


def test_where_the_labels_are_not_topics_it_learns_from_the_teacher_and_says_so(given):
    def by_filler(text):
        return "new" if {"the", "this", "example", "is", "about"} & set(text.split()) else "today"

    with openai_server(lambda text: json.dumps({"labels": [by_filler(text)]})) as requests:
        result = pipeline.adapt(**given, labels="new,today", teacher="openai:tiny", teacher_sample=400, epochs=25)
    assert (result.relied_on, len(requests)) == (["teacher"], 400)
    assert "So the student learnt from the teacher" in result.warnings[0]
    assert accuracy(result.output, "new,today", list(map(by_filler, UNSEEN["text"]))) > 0.8


def test_descriptions_and_examples_stand_in_for_names_that_say_nothing(given):
    labels = [
        {"id": "sport", "name": "the", "description": "goal match team coach"},
        {"id": "food", "name": "this", "examples": ["soup bread oven", "salad cheese spice"]},
        {"id": "space"},
    ]
    result = pipeline.adapt(**given, labels=labels, teacher="none")
    assert (result.relied_on, result.agreement) == (["names", "descriptions", "examples", "corpus"], None)
    assert accuracy(result.output, labels) > 0.9


def test_training_on_examples_keeps_a_label_that_has_none(given):
    examples = [{"text": text, "label": topic_of(text)} for text in ROWS["text"][:30] if topic_of(text) != "space"]
    result = pipeline.adapt(**given, labels=LABELS, teacher="none", examples=examples)
    assert list((given["storage"] / "students").iterdir())
    assert accuracy(result.output) > 0.9
    corpus = [{"text": text, "label": topic_of(text)} for text in dict.fromkeys(ROWS["text"])]
    assert pipeline.evaluate(corpus, LABELS, model=result.output).trained_on == len({row["text"] for row in examples})


@pytest.mark.parametrize("shots", [0, 3])
def test_a_corpus_with_many_texts_a_label_trains_the_encoder_on_its_surest(given, monkeypatch, shots):
    monkeypatch.setattr(corpus, "FEWEST_TEXTS_TO_TRAIN", 500)
    monkeypatch.setattr(corpus, "SURE_TEXTS", 300)
    examples = [{"text": text, "label": topic_of(text)} for text in ROWS["text"][: 3 * shots]]
    result = pipeline.adapt(**given, labels=LABELS, teacher="none", dtype="float32", examples=examples)
    assert len(list((given["storage"] / "students").iterdir())) == (2 if shots else 1)
    before, after = (Classifier.load(model).embed(["soup"]) for model in (given["encoder"], result.output))
    assert (np.allclose(before, after, atol=1e-4), accuracy(result.output) > 0.9) == (False, True)


@pytest.mark.parametrize("workers", [None, pytest.param(2, marks=pytest.mark.slow)])
def test_among_many_labels_the_encoder_is_trained_on_neighbours(request, given, monkeypatch, workers):
    if workers:
        request.getfixturevalue("cluster")
    monkeypatch.setattr(corpus, "MOST_LABELS_TO_TRAIN", 2)
    result = pipeline.adapt(**given, labels=LABELS, teacher="none", dtype="float32", workers=workers)
    before, after = (Classifier.load(model).embed(["soup"]) for model in (given["encoder"], result.output))
    assert not np.allclose(before, after, atol=1e-4)
    assert accuracy(result.output) > 0.9


@pytest.mark.parametrize(
    ("labels", "texts", "examples", "epochs", "training"),
    [
        (4, 1000, 0, None, "sure texts"),
        (4, 999, 0, None, None),
        (4, 999, 0, 2, "sure texts"),
        (77, 2310, 0, None, "neighbours"),
        (77, 2310, 0, 2, "neighbours"),
        (77, 2309, 0, None, None),
        (77, 2310, 770, None, "sure texts"),
        (77, 2310, 2001, 2, None),
    ],
)
def test_what_the_encoder_is_trained_on(tmp_path, labels, texts, examples, epochs, training):
    names = [f"label {number}" for number in range(labels)]
    settings = AdaptSettings(inputs=tmp_path, labels=names, output=tmp_path / "model", epochs=epochs)
    catalog = Catalog(Label(name, name) for name in names)
    assert corpus.choose_training(settings, catalog, texts, examples) == training


@pytest.mark.parametrize(("asked", "is_shown"), [(20, False), (100, True)])
def test_agreement_on_a_handful_of_texts_is_not_printed(given, models, asked, is_shown):
    flags = ["--labels", ",".join(LABELS), "--teacher", models / "teacher", "--teacher-sample", asked]
    code, printed = printed_by_adapt(given, *flags)
    assert (code, "Agreement with the teacher" in printed) == (0, is_shown)


@pytest.mark.parametrize(("most_examples", "is_heard"), [(9, True), (8, False)])
def test_a_teacher_that_agrees_has_a_say_beside_few_examples(given, models, monkeypatch, most_examples, is_heard):
    monkeypatch.setattr(corpus, "FEWEST_TEXTS_TO_TRAIN", 500)
    monkeypatch.setattr(corpus, "SURE_TEXTS", 300)
    monkeypatch.setattr(corpus, "FEW_EXAMPLES", most_examples)
    examples = [{"text": text, "label": topic_of(text)} for text in ROWS["text"][:9]]
    result = pipeline.adapt(**given, labels=LABELS, teacher=models / "teacher", teacher_sample=100, examples=examples)
    assert ("teacher" in result.relied_on) == is_heard
    assert accuracy(result.output) > 0.9


def test_tasks_are_learnt_apart_and_twin_labels_are_named(given):
    topics = [{"id": topic, "task": "topic"} for topic in LABELS]
    twins = [{"id": id_, "name": "query", "task": "other"} for id_ in ("one", "two")]
    (catalog := given["inputs"].parent / "labels.json").write_text(json.dumps(topics + twins))
    code, printed = printed_by_adapt(given, "--labels", catalog, "--teacher", "none")
    assert (code, "Hard to tell apart: 'one' and 'two'." in printed) == (0, True)
    assert accuracy(given["output"], catalog, column="label_topic") > 0.9


def test_fifty_rows_are_enough_and_a_label_that_never_occurs_gets_none(given):
    texts = [text for text in ROWS["text"] if topic_of(text) != "space"][:50]
    result = pipeline.adapt(**given | {"inputs": {"text": texts}}, labels=LABELS, teacher="none")
    assert result.shares == pytest.approx({"sport": 0.5, "food": 0.5, "space": 0}, abs=0.05)


def test_a_large_corpus_gets_a_static_student_only_if_that_matches(given, monkeypatch):
    options = given | {"labels": LABELS, "teacher": "none", "sample": 200, "overwrite": True}
    monkeypatch.setattr(run, "LARGE_CORPUS", 600)
    result = pipeline.adapt(**options)
    assert (result.kind, result.static_agreement > 0.9, accuracy(result.output) > 0.9) == ("static", True, True)
    monkeypatch.setattr(run, "MATCHING_AGREEMENT", 1.01)
    assert pipeline.adapt(**options).kind == "dual"


def test_scoring_learns_once_and_follows_the_rule_for_a_changed_catalog(given, models, tmp_path):
    output = tmp_path / "scores"

    def score(labels=LABELS, **options):
        options |= {"model": models / "teacher", "encoder": models / "encoder", "adapt": True, "track": False}
        return pipeline.score(given["inputs"], labels, output, **options)

    estimate = score(dry_run=True)
    assert (0 < estimate.learning_seconds < estimate.expected_seconds, output.exists()) == (True, False)
    first = score()
    [model] = (output / "_models").iterdir()
    assert (first.scored, first.adapted.output, first.model["name"]) == (600, str(model), str(model))
    assert (
        np.mean(
            pq.read_table(output).sort_by("id")["label"].to_numpy() == np.array(ROWS["label"])[np.argsort(ROWS["id"])]
        )
        > 0.9
    )

    write_parquet(given["inputs"] / "b.parquet", UNSEEN)
    output = shutil.move(output, tmp_path / "moved")
    second = score()
    assert (second.scored, second.adapted, second.model["fingerprint"]) == (90, None, first.model["fingerprint"])

    described = [{"id": topic, "description": " ".join(words)} for topic, words in TOPICS.items()]
    with pytest.raises(InputError, match="--on-change rescore"):
        score(described)
    assert score(described, on_change="rescore").scored == 690
    assert sorted(path.name for path in output.glob("_*")) == ["_SUCCESS", "_lock", "_manifest.json", "_models"]
    assert [path.name != model.name for path in (output / "_models").iterdir()] == [True]


def test_a_plain_run_names_what_it_leaves_unused(dual_model):
    labels = [{"id": "food", "name": "food", "description": "soup"}, {"id": "sport", "examples": ["goal"]}]
    result = pipeline.predict("soup", labels, model=dual_model)
    assert result.warnings == [
        "This run does not use the catalog's 'description' or 'examples'. `tars score --adapt` would."
    ]
    assert result.predictions == pipeline.predict("soup", ["food", "sport"], model=dual_model).predictions


@pytest.mark.slow
def test_workers_learn_as_well_as_this_process(cluster, given, models, caplog):
    caplog.set_level("INFO", "tars")
    result = pipeline.adapt(**given, labels=LABELS, teacher=models / "teacher", teacher_sample=100, workers=2)
    assert "in this process" not in caplog.text
    assert min(result.agreement, result.corpus_agreement, accuracy(result.output)) > 0.9
