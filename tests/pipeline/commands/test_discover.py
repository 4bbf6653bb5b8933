"""`tars discover`, and the loop from its sheet to tagged rows."""

import csv
import json
from dataclasses import replace

import numpy as np
import openpyxl
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.commands.adapt import cache
from pipeline.commands.adapt.kept_model import taught_content
from pipeline.commands.adapt.lesson import Lesson
from pipeline.commands.adapt.sample import draw_sample, find_corpus
from pipeline.models.folder import RECORD_FILE
from pipeline.settings.training import AdaptSettings
from tars_model import Catalog, InputError
from tars_model.adapt.recipe import Recipe
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.fingerprints import fingerprint_json
from tests.adapting import NAMED, ROWS, files_that_quote, topic_of
from tests.openai_server import openai_server
from tests.pages import Page
from tests.tiny import TOPICS, toy_rows, write_parquet


@pytest.fixture
def discover(tmp_path, clustering_encoder):
    write_parquet(tmp_path / "corpus/a.parquet", ROWS)

    def run(labels=None, output="groups.csv", **options):
        usual = {"encoder": clustering_encoder, "teacher": "none", "dtype": "float32", "groups": 3}
        return pipeline.discover(tmp_path / "corpus", labels, tmp_path / output, **usual | options)

    return run


def correct(sheet, label_of):
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"label": label_of(row["text_1"])} for row in csv.DictReader(file)]
    with sheet.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0].keys(), delimiter=";")
        writer.writeheader()
        writer.writerows(rows)


def test_from_no_catalog_to_tagged_rows_with_each_text_embedded_once(
    discover, tmp_path, clustering_encoder, monkeypatch
):
    monkeypatch.setenv("TARS_MLFLOW_ARTIFACTS", str(tmp_path / "mlflow"))
    write_parquet(tmp_path / "corpus/b.parquet", {"id": list(map(str, range(300))), "text": ["soup bread oven"] * 300})
    result = discover(output="corpus/groups.csv", report=tmp_path / "corpus/map.html")
    assert [group.status for group in result.groups] == ["new"] * 3
    assert result.to_pandas()["share"].tolist() == pytest.approx([5 / 9, 2 / 9, 2 / 9], abs=0.02)
    for group in result.groups:
        [topic] = set(map(topic_of, group.texts))
        assert len(group.texts) == 5
        assert set(group.name.split()) & set(TOPICS[topic])
    assert len(Page((tmp_path / "corpus/map.html").read_text()).quotes) == 15
    assert not (tmp_path / "mlflow").exists()

    sheet = tmp_path / "corpus/groups.csv"
    correct(sheet, lambda text: topic_of(text).replace("space", "none"))
    (copy := tmp_path / "corrected.csv").write_bytes(sheet.read_bytes())
    given = Checkpoint.open(clustering_encoder)
    embedded = []
    run_job = cache.run_job

    def watched(scorer, job, pieces, placement):
        # A trained encoder, or a coarser arithmetic, gives other vectors.
        if scorer.dtype == "float32" and scorer.model.checkpoint.network_fingerprint == given.network_fingerprint:
            embedded.extend(text for piece in pieces for text in piece["text"].to_pylist())
        return run_job(scorer, job, pieces, placement)

    monkeypatch.setattr(cache, "run_job", watched)
    options = {"model": "none", "encoder": clustering_encoder, "dtype": "float32", "track": False, "keep": "text"}
    scored = pipeline.score(tmp_path / "corpus", copy, tmp_path / "out", adapt=True, **options)
    assert scored.documents == 900
    assert not set(embedded) & set(ROWS["text"])
    rows = pq.read_table(tmp_path / "out").to_pylist()
    assert np.mean([(row["label"] or "space") == topic_of(row["text"]) for row in rows]) > 0.9

    assert scored.adapted.no_label == pytest.approx(2 / 9, abs=0.05)
    reported = pipeline.report(tmp_path / "out", tmp_path / "report.html")
    for groups in (scored.adapted.no_label_groups, reported.no_label_groups):
        assert {word for group in groups for phrase in group.phrases for word in phrase.split()} >= {"moon", "comet"}
        assert 0 < sum(group.share for group in groups) < 0.28
    assert ", ".join(reported.no_label_groups[0].phrases) in Page((tmp_path / "report.html").read_text()).text


def test_a_language_model_finds_what_the_catalog_lacks_and_names_it(discover, tmp_path):
    def answer(question):
        if isinstance(question, str):
            return json.dumps({"labels": [topic for topic in [topic_of(question)] if topic != "space"]})
        names = {"space": "=outer, space", "food": "cooking", "sport": ""}
        return json.dumps({"name": names[topic_of(question["documents"][0])]})

    labels = {topic: NAMED[topic] for topic in ("sport", "food")}
    with openai_server(answer):
        result = discover(labels, "groups.xlsx", teacher="openai:a", teacher_sample=90, storage=tmp_path / "kept")
    found = [(group.label, group.status, topic_of(group.texts[0])) for group in result.groups]
    assert found == [("sport", "known", "sport"), ("food", "known", "food"), ("=outer_space", "new", "space")]
    assert result.groups[1].phrases[0] == "cooking"
    assert "gave no usable name for 1 group" in result.warnings[0]
    assert all(cell.data_type != "f" for row in openpyxl.load_workbook(result.output).active for cell in row)
    assert [label.name for label in Catalog.load(result.output)] == [*labels.values(), "=outer space"]
    assert files_that_quote(ROWS["text"], tmp_path / "kept") == []


CATALOGS = {
    "columns": "id,name,description,owner,status,threshold,examples\nsport,query,Games.,Ann,old,0.2,goal goal\n"
    "food,passage,,Bo,,,\nspace,with,,,,,\nunused,,,Cy,,,\nnone,,,,,,\n",
    "tasks": "id,name,task,task_type\nsport,query,topic,\nfood,passage,topic,\nlow,,mood,scale\nhigh,,mood,\n",
    "scale": "id,name,task_type\nsport,query,scale\nfood,passage,\nspace,with,\n",
    "tree": "path,name\nlife,\nlife > sport,query\nlife > food,passage\nspace,with\n",
}


@pytest.mark.parametrize("kind", CATALOGS)
def test_a_sheet_gives_back_the_catalog_that_it_was_made_from(discover, tmp_path, kind):
    (file := tmp_path / "labels.csv").write_text(CATALOGS[kind])
    given = Catalog.load(file, tree=kind == "tree")
    result = discover(file, tree=kind == "tree")
    back = Catalog.load(result.output, tree=kind == "tree")
    assert back.fingerprint == given.fingerprint
    for label in given:
        own = back.labels[back.positions[label.id]]
        assert (own.description, own.examples[: len(label.examples)]) == (label.description, label.examples)
    if kind == "columns":
        with open(result.output, encoding="utf-8-sig") as sheet:
            assert {(row["owner"], row["input_status"]) for row in csv.DictReader(sheet)} >= {("Ann", "old")}
        assert result.without_group == ["unused"]


def test_corrections_are_never_replaced_unasked_and_carry_over_to_the_next_sheet(discover, tmp_path):
    sheet = tmp_path / "groups.csv"
    discover()
    correct(sheet, lambda text: topic_of(text).replace("space", "none"))
    corrected = sheet.read_bytes()
    with pytest.raises(InputError, match="may hold someone's corrections"):
        discover()
    with pytest.raises(InputError, match="is one of the inputs"):
        discover(sheet, overwrite=True)
    (tmp_path / "mine.csv").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match="is no groups sheet"):
        discover(output="mine.csv", overwrite=True)
    assert sheet.read_bytes() == corrected

    first = Catalog.load(sheet)
    second = Catalog.load(discover(sheet, "second.xlsx").output)
    assert len(first.none_examples) == 5
    assert set(first.none_examples) <= set(second.none_examples)
    settings = AdaptSettings.gather(inputs="corpus", labels=first, output="out")
    forgetful = Catalog(replace(label, none_examples=()) for label in first)
    assert taught_content(settings, first) != taught_content(settings, forgetful)
    assert discover(overwrite=True).output == str(sheet)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "groups.json"}, "must end with .csv or .xlsx"),
        ({"tree": True}, "--tree would be ignored, because there is no catalog"),
        ({"labels": ["Food", "food"]}, "'Food' and 'food', which are one in a sheet"),
    ],
)
def test_bad_settings_are_refused(discover, options, message):
    with pytest.raises(InputError, match=message):
        discover(**options)


def test_a_sample_begins_with_a_smaller_catalogs_unless_the_outputs_model_was_made_otherwise(tmp_path):
    corpus = write_parquet(tmp_path / "a.parquet", toy_rows(3000))
    recipe = Recipe(smallest_sample=200, fewest_embedded=100, largest_sample=900)
    settings = AdaptSettings.gather(inputs=corpus, labels="a,b", output=tmp_path / "model", teacher="none")
    files = find_corpus(settings)

    def sample(labels):
        return Lesson.prepare(settings, Catalog(map(str, range(labels))), files, recipe, "float32").sample.texts

    largest = sample(5)
    assert len(set(largest)) == 500
    assert (largest[:200], largest[:300]) == (sample(2), sample(3))
    at_once = draw_sample(settings, files, 500).texts
    (tmp_path / "model").mkdir()
    record = {"settings": {"sample_fingerprint": fingerprint_json(at_once)}}
    (tmp_path / "model" / RECORD_FILE).write_text(json.dumps(record))
    assert sample(5) == at_once != largest
