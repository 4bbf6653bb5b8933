"""`tars adapt` from end to end, once for each path. `tests/tars_model/adapt` has the steps themselves."""

import json
import os
import re
import time

import numpy as np
import pytest

import pipeline
from benchmarks.services import printed_by_tars
from pipeline.commands.adapt.cache import MOST_SECTION_BYTES, Cache
from pipeline.commands.adapt.run import prepare_lesson, run_adaptation
from pipeline.commands.adapt.sample import find_corpus
from pipeline.settings.training import AdaptSettings
from pipeline.storage.path import StoragePath
from tars_model import Catalog, Classifier, InputError
from tars_model.adapt.recipe import Recipe
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.checkpoints.trunk import trunk_of
from tests.adapting import NAMED, ROWS, UNSEEN, accuracy, files_that_quote, topic_of
from tests.openai_server import openai_server
from tests.tiny import LABELS, toy_rows, write_parquet


@pytest.fixture
def given(tmp_path, clustering_encoder):
    inputs = write_parquet(tmp_path / "corpus/a.parquet", ROWS).parent
    paths = {"inputs": inputs, "output": tmp_path / "model", "storage": tmp_path / "kept"}
    return paths | {"encoder": clustering_encoder, "dtype": "float32"}


def lesson_for(inputs, **options):
    settings = AdaptSettings.gather(inputs=inputs, labels=LABELS, output="unused", teacher="none", **options)
    return prepare_lesson(settings, find_corpus(settings))


def test_it_learns_says_what_it_found_and_is_an_ordinary_model(given, toy_teacher, caplog):
    caplog.set_level("INFO", "tars")
    options = given | {"labels": LABELS, "teacher": toy_teacher, "teacher_sample": 100, "rely_on": "corpus"}
    result = pipeline.adapt(**options, register="adapted")
    assert re.search(r"Learning should take about \d.*Fitting the student \(.* of about \d", caplog.text, re.DOTALL)
    assert result.kind == "dual"
    assert result.relied_on == ["names", "corpus", "teacher"]
    assert result.held_out == 15
    assert accuracy(given["encoder"]) < 0.7
    assert min(result.agreement, accuracy(result.output)) > 0.9
    assert result.shares == pytest.approx(dict.fromkeys(LABELS, 1 / 3), abs=0.05)
    for id_, texts in result.typical_texts.items():
        assert list(map(topic_of, texts)) == [id_] * 3
    assert list(result.step_seconds) == [
        "Embed",
        "AskAboutClusters",
        "CheckCorpus",
        "Infer",
        "FitStudent",
        "TryCoarseDtypes",
    ]
    assert files_that_quote(ROWS["text"], given["output"], given["storage"]) == []
    assert pipeline.promote("adapted", 1, data=UNSEEN, labels=LABELS, floor=0.9, margin=-0.1).promoted
    again = pipeline.adapt(**options)
    assert not again.trained
    assert again.typical_texts == result.typical_texts


def test_where_the_labels_are_not_topics_it_learns_from_the_teacher_and_says_so(given, dual_model):
    def by_filler(text):
        return "new" if {"the", "this", "example", "is", "about"} & set(text.split()) else "today"

    with openai_server(lambda text: json.dumps({"labels": [by_filler(text)]})) as requests:
        options = {"labels": "new,today", "teacher": "openai:tiny", "teacher_sample": 200}
        result = pipeline.adapt(**given | {"encoder": dual_model}, **options)
    assert result.relied_on == ["teacher"]
    assert len(requests) == 200
    assert "So the student learnt from the teacher" in result.warnings[0]
    assert accuracy(result.output, "new,today", list(map(by_filler, UNSEEN["text"]))) > 0.8
    assert files_that_quote(ROWS["text"], given["storage"]) == []


def test_examples_and_descriptions_lead_to_a_static_student_where_one_is_asked_for(given):
    labels = [{"id": "sport"}, {"id": "food"}, {"id": "space", "description": NAMED["space"]}]
    examples = [{"text": text, "label": topic_of(text)} for text in ROWS["text"][:12] if topic_of(text) != "space"]
    settings = AdaptSettings.gather(
        **given, labels=labels, teacher="none", examples=examples, sample=200, student="static"
    )
    result = run_adaptation(settings)
    assert result.relied_on == ["names", "descriptions", "examples", "corpus"]
    assert {"TrainOnExamples", "FitStatic"} <= result.step_seconds.keys()
    assert result.kind == "static"
    assert accuracy(result.output) > 0.9
    corpus = [{"text": text, "label": topic_of(text)} for text in dict.fromkeys(ROWS["text"])]
    assert pipeline.evaluate(corpus, LABELS, model=result.output).trained_on == len(examples)


@pytest.mark.parametrize("workers", [None, pytest.param(2, marks=pytest.mark.slow)])
def test_among_many_labels_the_encoder_is_trained_on_neighbours(request, given, toy_teacher, workers):
    if workers:
        request.getfixturevalue("cluster")
    teacher = {"teacher": toy_teacher, "rely_on": "corpus"} if workers else {"teacher": "none"}
    labels = LABELS if workers else NAMED
    settings = AdaptSettings.gather(**given, labels=labels, workers=workers, **teacher)
    result = run_adaptation(settings, Recipe(many_labels=2))
    before, after = (Classifier.load(model).embed(["soup"]) for model in (given["encoder"], result.output))
    assert not np.allclose(before, after, atol=1e-4)
    assert accuracy(result.output, labels) > 0.9


def test_a_teachers_layers_make_an_encoder_that_runs_them(toy_teacher):
    trunk = trunk_of(Checkpoint.open(toy_teacher))
    vectors = Classifier.load(trunk).embed(UNSEEN["text"])
    nearest = np.argsort(-vectors @ vectors.T, axis=1)[:, 1]
    assert np.mean(nearest % 3 == np.arange(90) % 3) > 0.6
    assert trunk_of(trunk) is None


def test_tasks_are_learnt_apart_twins_are_named_and_shares_count_documents(given, tmp_path):
    topics = [{"id": topic, "name": name, "task": "topic"} for topic, name in NAMED.items()]
    twins = [{"id": id_, "name": "about", "task": "other"} for id_ in ("one", "two")]
    (tmp_path / "labels.json").write_text(json.dumps(topics + twins))
    write_parquet(given["inputs"] / "repeats.parquet", {"text": ["soup bread oven"] * 1400})
    paths = [part for name in ("output", "encoder", "storage") for part in (f"--{name}", given[name])]
    flags = ["--labels", tmp_path / "labels.json", "--teacher", "none", "--dtype", "float32"]
    code, printed = printed_by_tars("adapt", given["inputs"], *paths, *flags)
    assert code == 0
    assert "Hard to tell apart: 'one' and 'two'." in printed
    assert float(printed.partition("\nfood: ")[2].partition("%")[0]) == pytest.approx(80, abs=4)
    assert accuracy(given["output"], tmp_path / "labels.json", column="label_topic") > 0.9


@pytest.mark.parametrize("filler", ["No comment", None])
def test_the_sample_is_drawn_until_it_is_full(filler):
    texts = [f"text {number}" for number in range(400)]
    sample = lesson_for({"text": texts + [filler] * 50_000}, sample=300).sample
    assert len(set(sample.texts)) == 300
    assert sample.is_full


def test_markup_is_no_part_of_what_is_learnt_from():
    pages = [f"<html><style>p {{color: red}}</style><p>text {number}</p></html>" for number in range(20)]
    lesson = lesson_for({"text": pages}, examples=[{"text": pages[0], "label": "food"}])
    assert sorted(lesson.sample.texts) == sorted(f"text {number}" for number in range(20))
    assert sorted(lesson_for({"text": pages}, raw_text=True).sample.texts) == sorted(pages)


def test_a_run_on_gpus_keeps_the_dual_student():
    assert lesson_for(toy_rows(30), device="cuda").recipe.static == "never"
    assert lesson_for(toy_rows(30)).recipe.static == "auto"


@pytest.mark.parametrize(
    ("command", "options", "flag"),
    [
        ("score", {"encoder": "x"}, "--encoder"),
        ("score", {"relearn": True}, "--relearn"),
        ("adapt", {"encoder": "x", "student": "y"}, "--encoder"),
        ("adapt", {"teacher": "none", "teacher_sample": 50}, "--teacher-sample"),
        ("distill", {"static_sample": 50}, "--static-sample"),
    ],
)
def test_a_flag_that_would_be_ignored_is_refused(tmp_path, command, options, flag):
    with pytest.raises(InputError, match=f"{flag} would be ignored"):
        getattr(pipeline, command)(ROWS, LABELS, tmp_path / "out", **options)


def test_a_plain_run_names_what_it_leaves_unused(dual_model):
    labels = [{"id": "food", "name": "food", "description": "soup"}, {"id": "sport", "examples": ["goal"]}]
    result = pipeline.predict("soup", Catalog(labels), model=dual_model)
    assert result.warnings == [
        "This run does not use the catalog's 'description' or 'examples'. `tars score --adapt` would."
    ]
    assert result.predictions == pipeline.predict("soup", ["food", "sport"], model=dual_model).predictions


def test_the_cache_drops_its_least_recently_used_entries_and_stored_texts_but_no_file_of_the_users(tmp_path):
    cache = Cache(StoragePath.of(tmp_path))
    days_old = {cache.place("vectors", age, ".parquet").path: age for age in (1, 2, 3)}
    theirs = [tmp_path / "vectors/mine.parquet", tmp_path / "vectors" / ("0" * 32) / "rows.parquet"]
    left_by_a_kill = tmp_path / "model-01234567/0123456789abcdef/train/0.parquet"
    for path, age in (days_old | dict.fromkeys([*theirs, left_by_a_kill], 9)).items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.truncate(MOST_SECTION_BYTES // 2)
        os.utime(path, (time.time() - age * 86400,) * 2)
    write_parquet(tmp_path / "teacher-scores/0123456789abcdef/sample.parquet", ROWS)
    used_again = cache.place("vectors", 3, ".parquet")
    cache.trim()
    left = {str(path) for path in tmp_path.rglob("*.parquet")}
    assert left == {used_again.path, next(iter(days_old)), *map(str, theirs)}
