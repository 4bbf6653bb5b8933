"""No row is lost or repeated, and no file of the user's is touched, whatever lies in and around the folders."""

import errno
import json
import os
import shutil
import zipfile

import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.inputs import files
from pipeline.output.folder import OutputFolder
from pipeline.runners.scoring import sizing
from pipeline.runners.scoring.work import WorkDone
from pipeline.storage.path import StoragePath
from tars_model import InputError, TarsError
from tars_model.checkpoints.checkpoint import Checkpoint
from tests.pages import Page
from tests.tiny import LABELS, toy_rows, write_parquet


@pytest.fixture
def score(tmp_path, word_model, monkeypatch):
    """Score in a working folder whose corpus has the rows a1 and a2."""
    monkeypatch.chdir(tmp_path)
    write("corpus/a.csv", "id,text\na1,goal\na2,soup\n")

    def run(inputs="corpus", output="out", **options):
        return pipeline.score(inputs, LABELS, output, model=word_model, track=False, runner="local", **options)

    return run


def write(name, text):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "w") as file:
        file.write(text)


def read(name):
    with open(name) as file:
        return file.read()


def ids(folder="out"):
    return sorted(pq.read_table(folder)["id"].to_pylist())


@pytest.mark.parametrize("options", [{}, {"keep_missing": True}])
def test_another_folders_file_of_the_same_name_replaces_rows_only_with_prune(score, options):
    write("corpus/same.csv", "id,text\ns1,moon\n")
    score()
    shutil.copytree("corpus", "other")
    write("other/a.csv", "id,text\nb1,goal\nb2,soup\n")
    shutil.copystat("corpus/a.csv", "other/a.csv")  # even its size and time are the same
    with pytest.raises(InputError, match=r"other/a\.csv has the name of .*corpus/a\.csv.*--prune"):
        score("other", **options)
    assert ids() == ["a1", "a2", "s1"]
    assert score("other", prune=True).scored == 2
    assert ids() == ["b1", "b2", "s1"]


@pytest.mark.parametrize("content", ["", "id,text\n"])
def test_an_emptied_file_loses_its_rows_only_with_prune(score, content):
    score()
    write("corpus/a.csv", content)
    with pytest.raises(InputError, match=r"a\.csv has no rows now, and had 2.*--prune"):
        score()
    assert ids() == ["a1", "a2"]
    assert score(prune=True).documents == 0


def after_the_first_part(monkeypatch, action):
    """Make a run's units ten rows each, read one by one, and act when the first is reported."""
    actions = [action]
    add = WorkDone.add

    def add_and_act(work, report):
        add(work, report)
        while actions:
            actions.pop()()

    monkeypatch.setattr(sizing.UnitSizer, "rows", lambda *_: 10)
    monkeypatch.setattr(WorkDone, "add", add_and_act)


def test_a_file_deleted_during_a_run_keeps_the_output_incomplete(score, tmp_path, monkeypatch):
    file = write_parquet(tmp_path / "corpus/0.parquet", toy_rows(300), row_group_size=10)
    after_the_first_part(monkeypatch, file.unlink)
    with pytest.raises(TarsError, match=r"0\.parquet does not exist"):
        score()
    lacking = 302 - len(ids())
    assert 0 < lacking < 300
    for options in ({}, {"keep_missing": True}):
        with pytest.raises(TarsError, match=f"0.parquet is gone, and {lacking} of its rows were never scored") as error:
            score(**options)
        assert error.value.exit_code == 1
        assert not os.path.exists("out/_SUCCESS")
    assert score(prune=True).documents == 2
    assert os.path.exists("out/_SUCCESS")


def test_rows_beyond_the_limit_are_not_missed_when_their_file_goes(score):
    write("corpus/b.csv", "id,text\nb1,goal\n")
    score(limit=1)
    os.remove("corpus/a.csv")
    assert score(limit=1, keep_missing=True).bad_files == {}


@pytest.mark.parametrize("change", ["touch", "cut"])
def test_a_lone_input_that_changes_during_a_run_is_worth_a_retry(score, tmp_path, monkeypatch, change):
    file = write_parquet(tmp_path / "lone.parquet", toy_rows(300), row_group_size=10)
    after_the_first_part(monkeypatch, file.touch if change == "touch" else lambda: file.write_bytes(b"PAR1"))
    with pytest.raises(TarsError, match="changed while it was being read") as error:
        score(file)
    assert error.value.exit_code == 1
    write_parquet(file, toy_rows(200))
    assert score(file).documents == 200


def test_an_outputs_first_run_settles_what_a_text_file_holds(score):
    write("texts/a.txt", "goal\nsoup\n")
    write("texts/b.txt", "moon\nstar\n")
    score("texts/a.txt", "lines")
    score(["texts/a.txt", "texts/b.txt"], "lines")
    assert ids("lines") == ["a.txt:0", "a.txt:1", "b.txt:0", "b.txt:1"]
    assert pipeline.report("lines", "page.html", inputs="texts").missing_files == []
    score("texts", "whole")
    write("texts/a.txt", "goal\nsoup\nbread\n")
    score("texts/a.txt", "whole", keep_missing=True)
    assert ids("whole") == ["a.txt", "b.txt"]


def test_a_file_that_is_counted_anew_is_scored_again_with_a_warning(score, monkeypatch):
    write("a.txt", "goal\nsoup\n")
    score("a.txt")
    monkeypatch.setattr(files, "LINES", files.TEXT)  # as a release that reads the same bytes otherwise
    [warning] = score("a.txt", threshold=0.1, on_change="rescore").warnings
    assert "a.txt has not changed, but is now read as 1 row and not 2" in warning
    assert ids() == ["a.txt:0"]


@pytest.mark.parametrize("keep", [["text"], []])
def test_what_tars_wrote_is_left_out_of_a_corpus(score, tmp_path, word_model, keep):
    score(keep=keep)
    score(output="corpus/second", keep=keep)
    for suffix in ("csv", "xlsx", "parquet"):
        pipeline.export("out", f"corpus/export.{suffix}")
    for suffix in ("csv", "xlsx"):
        pipeline.report("out", "corpus/page.html", review=f"corpus/review.{suffix}")
    # As a spreadsheet saves them again.
    pd.read_csv("corpus/review.csv").to_csv("corpus/corrected.csv", sep=";", index=False)
    pd.read_csv("corpus/review.csv").to_excel("corpus/corrected.xlsx", index=False)
    pipeline.calibrate(toy_rows(30), LABELS, "corpus/calibrated.csv", model=word_model)
    Checkpoint.open(shutil.copytree(word_model, "corpus/model")).card.save(tmp_path / "corpus/model")
    write("corpus/model/catalogs/task.csv", "id\nsport\n")
    write_parquet(tmp_path / f"corpus/vectors/e/i/rows-{0:012}-{1:012}.parquet", {"id": ["a1"]})
    write("corpus/b.csv", "id,text,label,score,status\nb1,moon,space,1,ok\n")
    for inputs, output in [("corpus", "out"), ("corpus/**/*", "fresh")]:
        assert "Left out, as tars wrote them" in score(inputs, output, keep=keep).warnings[0]
        assert ids(output) == ["a1", "a2", "b1"]


def test_a_result_that_the_user_names_is_read_and_then_stays(score):
    score(keep="text")
    pipeline.export("out", "corpus/export.csv")
    assert score("out", "of-parts").documents == 2
    assert score(["corpus", "corpus/export.csv"], "both").documents == 4
    assert score("corpus", "both", keep="text", on_change="rescore", prune=True).documents == 4


def test_a_folder_of_labelled_rows_may_hold_review_files(score, word_model):
    score()
    pipeline.report("out", review="checked/monday.csv")
    assert pipeline.evaluate("checked", LABELS, model=word_model).documents == 2


def test_text_documents_beside_a_table_are_read_and_notes_are_not(score):
    for name in ("README.txt", "LICENSE.txt", "1.txt"):
        write(f"corpus/{name}", "moon")
    assert score().documents == 2
    for name in ("2.txt", "3.txt"):
        write(f"corpus/{name}", "moon")
        score()
    assert ids() == ["1.txt", "2.txt", "3.txt", "a1", "a2"]


@pytest.mark.parametrize("name", ["b.xls", "a.feb.xls", "b.csv.zip", "b.xlsx"])
def test_a_table_that_cannot_be_read_is_a_bad_file_unless_it_has_a_readable_copy(score, name):
    if name == "b.xlsx":
        workbook = openpyxl.Workbook()
        workbook.active.append(["Ticket", "Body"])
        workbook.save(f"corpus/{name}")
    else:
        with zipfile.ZipFile(f"corpus/{name}", "w") as archive:
            archive.writestr("b.csv", "id,text\nb1,moon\n")
    with pytest.raises(TarsError, match=f"could not be read.*{name}"):
        score()
    assert ids() == ["a1", "a2"]
    assert not os.path.exists("out/_SUCCESS")
    write("corpus/a.feb.csv" if "feb" in name else "corpus/b.csv", "id,text\nb1,moon\n")
    assert score().documents == 3


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["_manifest.json", "_SUCCESS"])
def test_a_users_file_with_one_of_our_names_is_not_replaced(score, name, overwrite):
    write(f"out/{name}", '{"mine": 1}')
    with pytest.raises(InputError, match=f"did not write .'{name}'"):
        score(overwrite=overwrite)
    assert os.listdir("out") == [name]
    assert read(f"out/{name}") == '{"mine": 1}'


def test_a_damaged_manifest_of_ours_is_overwritten(score):
    score()
    write("out/_manifest.json", "{")
    assert score(overwrite=True).documents == 2


def test_only_parts_are_cleared_from_the_folder_of_replaced_ones(tmp_path):
    folder = OutputFolder(StoragePath.of(tmp_path))
    for name in ("notes.part", f"{32 * 'a'}.part"):
        write(tmp_path / "_replaced" / name, "content")
    assert [part.name for part in folder.replaced_parts()] == [f"{32 * 'a'}.part"]
    folder.drop_replaced()
    assert os.listdir(tmp_path / "_replaced") == ["notes.part"]


def test_a_result_replaces_only_an_earlier_one_of_its_kind(score):
    score(keep="text")
    for name in ("mine.csv", "mine.html", "mine.xlsx", "mine.parquet"):
        write(name, "mine")
    for _ in range(2):
        pipeline.export("out", "export.csv", overwrite=True)
        pipeline.report("out", "page.html", review="review.csv", overwrite=True)
    score("export.csv", "second")
    before = {name: read(name) for name in ["corpus/a.csv", *filter(os.path.isfile, os.listdir())]}
    for folder, name in [("out", "corpus/a.csv"), ("second", "export.csv")]:
        with pytest.raises(InputError, match="is one of the inputs"):
            pipeline.export(folder, name, overwrite=True)
    for name in ("mine.csv", "mine.xlsx", "mine.parquet", "review.csv"):
        with pytest.raises(InputError, match="is no export that tars wrote"):
            pipeline.export("out", name, overwrite=True)
    with pytest.raises(InputError, match="is no review file that tars wrote"):
        pipeline.report("out", review="export.csv", overwrite=True)
    with pytest.raises(InputError, match="is no report that tars wrote"):
        pipeline.report("out", "mine.html")
    with pytest.raises(InputError, match="replace it with --overwrite"):
        pipeline.export("out", "export.csv")
    assert {name: read(name) for name in before} == before


def test_an_export_that_fills_the_disk_leaves_nothing(score, monkeypatch):
    def fill_disk(_, target):
        target.write(b"the start")
        raise OSError(errno.ENOSPC, "")

    score()
    monkeypatch.setattr(StoragePath, "copy_to", fill_disk)
    with pytest.raises(TarsError, match="No space left"):
        pipeline.export("out", "exports/e.csv")
    assert os.listdir("exports") == []


@pytest.mark.parametrize(("lost", "cause"), [("_SUCCESS", "has no _SUCCESS"), ("part-*", "ended with 3 documents")])
def test_an_incomplete_output_is_not_exported_and_its_report_says_so(score, tmp_path, lost, cause):
    write("corpus/b.csv", "id,text\nb1,moon\n")
    score()
    max((tmp_path / "out").glob(lost)).unlink()
    with pytest.raises(InputError, match=f"not complete.*{cause}"):
        pipeline.export("out", "e.csv")
    assert cause in pipeline.report("out", "page.html").warnings[0]
    assert cause in Page(read("page.html")).text[:300]
    score()
    assert pipeline.export("out", "e.csv").documents == 3


def test_a_version_1_output_keeps_its_rows_and_is_told_once_of_results_among_them(score):
    score(output="first", keep="text")
    pipeline.export("first", "corpus/export.parquet")
    score(["corpus", "corpus/export.parquet"], raw_text=True)
    manifest = json.loads(read("out/_manifest.json"))
    write("out/_manifest.json", json.dumps(manifest | {"format_version": 1}))
    assert pipeline.export("out", "e.csv").documents == 4
    result = score()
    assert (result.scored, result.documents) == (0, 4)
    assert "holds rows of files that tars wrote: 'export.parquet'" in " ".join(result.warnings)
    assert score().warnings == []
    assert json.loads(read("out/_manifest.json"))["format_version"] == 2
