"""Reports on real output folders, and the way from a review file back to training."""

import csv
import json
import shutil
from collections import Counter

import openpyxl
import pyarrow.parquet as pq
import pytest

import pipeline
from benchmarks.services import tars_in_process
from pipeline import InputError
from pipeline.tracking.store import mlflow_client
from tars_model import Catalog
from tests.inputs import open_data
from tests.pages import Page
from tests.tiny import toy_rows, write_parquet

HOSTILE = "</q></script><script>alert(1)</script><img src=//x onerror=alert(2)> {{ 7*7 }}"
CATALOG = {"=sport": "sport", "<i>food</i>": "food", "007": "space", "-a, b;c": "the"}
STARTS = ["=1+1 ", "+1 ", "-1 ", "@a ", "'=1 ", 'é "a",\nb; ', ""]
ROWS = toy_rows(90)
ROWS["text"] = [STARTS[row % len(STARTS)] + f"{text} {HOSTILE}" for row, text in enumerate(ROWS["text"])]
ROWS["text"][5], ROWS["id"][1] = None, "=id"


@pytest.fixture(scope="module")
def outputs(tmp_path_factory, dual_model):
    """Two files scored single-label; and their first 60 rows multi-label, in the pairs layout, with a label less."""
    root = tmp_path_factory.mktemp("reports")
    for number, rows in enumerate([slice(50), slice(50, None)]):
        columns = {name: values[rows] for name, values in ROWS.items()}
        write_parquet(root / f"corpus/{number}.parquet", columns, row_group_size=20)
    options = {"model": dual_model, "track": False, "runner": "local"}
    pipeline.score(root / "corpus", CATALOG, root / "single", keep=["label", "text"], **options)
    fewer = dict(list(CATALOG.items())[1:])
    options["threshold"] = pq.read_table(root / "single").to_pandas()["score"].median()
    pipeline.score(root / "corpus", fewer, root / "multi", multi_label=True, layout="pairs", limit=60, **options)
    return root


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_back(path, catalog=CATALOG):
    data = open_data(path, catalog := Catalog.load(catalog))
    rows = (row for texts, labels in data for row in zip(texts.to_pylist(), labels, strict=True))
    return {text: [catalog.ids[label] for label in labels] for text, labels in rows}


def test_the_page_is_self_contained_and_users_text_stays_text(outputs, tmp_path):
    _, result = tars_in_process("report", outputs / "single", "--output", tmp_path / "a.html")
    stored = pq.read_table(outputs / "single").to_pylist()
    counts = Counter(row["label"] for row in stored if row["label"])
    assert result["labels"] == {id_: counts[id_] for id_ in CATALOG}
    assert result["statuses"]["empty"] == 1
    page = Page((tmp_path / "a.html").read_text())
    assert all(link.startswith(("#", "data:image/svg+xml")) for link in page.links)
    assert page.tags.count("script") == 1
    assert page.tags.count("img") == 1
    assert all(id_ in page.text for id_ in CATALOG)
    assert all(quote.endswith(HOSTILE) for quote in page.quotes)
    assert set(page.quotes) <= set(ROWS["text"])
    for id_ in counts:
        surest = max((row for row in stored if row["label"] == id_), key=lambda row: row["score"])
        assert ROWS["text"][ROWS["id"].index(surest["id"])] in page.quotes


def test_drift_follows_the_documents_that_both_outputs_have(outputs, tmp_path):
    drift = pipeline.report(outputs / "single", tmp_path / "a.html", against=outputs / "multi").drift
    now, before = {row["id"]: row["label"] for row in pq.read_table(outputs / "single").to_pylist()}, {}
    for row in pq.read_table(outputs / "multi").to_pylist():
        before.setdefault(row["id"], row["label"] if row["selected"] else None)
    moves = Counter((label, now[id_]) for id_, label in before.items() if label != now[id_])
    assert drift.common == 60
    assert drift.relabelled == moves.total()
    assert {(old, new): count for old, new, count in drift.moves} == moves != {}
    page = Page((tmp_path / "a.html").read_text())
    assert "The label catalog changed (added '=sport')" in page.text
    assert ["=sport", "absent"] in [row[:2] for row in page.rows]


def test_without_its_inputs_the_page_says_so_and_shows_the_rest(outputs, tmp_path):
    output, corpus = (shutil.copytree(outputs / name, tmp_path / name) for name in ("single", "corpus"))
    manifest = output / "_manifest.json"
    manifest.write_text(manifest.read_text().replace(str(outputs), str(tmp_path)))
    write_parquet(corpus / "1.parquet", {"text": ["another text"] * 40})
    assert pipeline.report(output, tmp_path / "a.html").missing_files == ["1.parquet"]
    assert set(Page((tmp_path / "a.html").read_text()).quotes) <= set(ROWS["text"][:50])

    # As an output that has no record of where its inputs were.
    stored = json.loads(manifest.read_text())
    manifest.write_text(
        json.dumps(stored | {"inputs": [{k: r[k] for k in r if k != "location"} for r in stored["inputs"]]})
    )
    (output / "_SUCCESS").unlink()
    assert pipeline.report(output, tmp_path / "a.html").documents == 90
    page = Page((tmp_path / "a.html").read_text())
    assert page.quotes == []
    assert "Example texts are missing" in page.text
    assert "not complete" in page.text
    with pytest.raises(InputError, match="no text to review"):
        pipeline.report(output, review=tmp_path / "a.csv")
    assert pipeline.report(output, tmp_path / "a.html", inputs=outputs / "corpus").missing_files == []


@pytest.mark.parametrize("name", ["single", "multi"])
@pytest.mark.parametrize(("file", "pick"), [("a.csv", "doubtful"), ("a.xlsx", "useful"), ("a.xlsx", "random")])
def test_a_review_file_holds_no_formula_and_comes_back_unchanged(outputs, tmp_path, dual_model, name, file, pick):
    file = tmp_path / file
    encoder = {"encoder": dual_model} if pick == "useful" else {}
    assert pipeline.report(outputs / name, review=file, review_rows=40, pick=pick, **encoder).review_rows == 40
    if file.suffix == ".csv":
        assert not [cell for row in read_csv(file) for cell in row.values() if cell.startswith(tuple("=+-@"))]
    else:
        assert not [
            cell for sheet in openpyxl.load_workbook(file) for row in sheet for cell in row if cell.data_type == "f"
        ]
    expected = {text: [] for text in ROWS["text"]}
    for row in pq.read_table(outputs / name).to_pylist():
        if row.get("selected", True):
            expected[ROWS["text"][ROWS["id"].index(row["id"])]].append(row["label"])
    returned = read_back(file)
    assert len(returned) == 40
    assert returned == {text: expected[text] for text in returned}
    assert {text[0] for text in returned} >= set("=+-@'")


def test_a_workbook_has_the_kept_columns_and_a_list_of_the_labels(outputs, tmp_path):
    pipeline.report(outputs / "single", review=tmp_path / "a.xlsx", review_rows=30, pick="random")
    sheet, choices = openpyxl.load_workbook(tmp_path / "a.xlsx")
    header, *rows = sheet.values
    assert header == ("id", "text", "label", "in_doubt", "score", "runner_up", "input_label")
    assert {row[0]: row[-1] for row in rows}.items() <= dict(zip(ROWS["id"], ROWS["label"], strict=True)).items()
    assert 8 < sum(ROWS["id"].index(row[0]) < 50 for row in rows) < 25
    [menu] = sheet.data_validations.dataValidation
    assert str(menu.sqref) == "C2:C31"
    assert menu.formula1 == f"{choices.title}!$A$1:$A$4"
    assert [id_ for (id_,) in choices.values] == list(CATALOG)


def test_the_review_has_each_labels_most_doubtful_document(outputs, tmp_path):
    margins = {}
    for row in pq.read_table(outputs / "single").drop_null().to_pylist():
        margins.setdefault(row["label"], []).append((row["score"] - row["scores"][1]["score"], row["id"]))
    pipeline.report(outputs / "single", review=tmp_path / "a.csv", review_rows=len(margins))
    assert {row["id"].lstrip("'") for row in read_csv(tmp_path / "a.csv")} == {min(own)[1] for own in margins.values()}


def test_a_corrected_file_trains_a_model_whose_run_has_a_page(outputs, tmp_path, dual_model):
    pipeline.report(outputs / "single", review=(file := tmp_path / "a.csv"), review_rows=12)
    rows = read_csv(file)
    # What a spreadsheet makes of 007, a name for an id, a row of no label, and one that was left blank.
    for row, label in zip(rows, ["7", "Food", "none", "", "=sport"], strict=False):
        row["label"] = label
    with file.open("w", encoding="cp1252", newline="") as saved:
        csv.writer(saved, delimiter=";").writerows([rows[0], *(row.values() for row in rows)])
    with pytest.raises(InputError, match="may hold someone's corrections"):
        pipeline.report(outputs / "single", review=file)

    result = pipeline.finetune(
        file, CATALOG, tmp_path / "model", model=dual_model, none_label="none", epochs=1, attach_report=True
    )
    assert (result.examples, result.skipped) == (11, 1)
    with mlflow_client() as client:
        saved = client.download_artifacts(result.run_id, "report.html", str(tmp_path))
    page = Page((tmp_path / saved).read_text())
    assert all(words in page.text for words in ("Confusion matrix", "11documents", "trained on", "no label taken for"))


@pytest.mark.parametrize("flags", [{"pick": "random"}, {"review": "a.csv", "encoder": "other"}])
def test_a_flag_that_the_report_would_ignore_is_refused(outputs, tmp_path, flags):
    with pytest.raises(InputError, match="would be ignored"):
        pipeline.report(outputs / "single", tmp_path / "a.html", **flags)


def test_a_page_never_lands_on_data_or_among_the_scores(outputs, tmp_path):
    for folder, file, message in [
        (outputs / "single", outputs / "single/report.html", "among the scores"),
        (outputs / "single", outputs / "corpus/0.parquet", "no report that tars wrote"),
        (outputs / "single", tmp_path, "is a folder"),
        (outputs / "corpus", tmp_path / "a.html", "not an output"),
        (tmp_path / "none", tmp_path / "a.html", "does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            pipeline.report(folder, file)
    part = min(shutil.copytree(outputs / "single", tmp_path / "out").glob("part-*"))
    part.write_bytes(part.read_bytes()[:100])
    with pytest.raises(InputError, match=f"{part.name} is damaged"):
        pipeline.report(tmp_path / "out", tmp_path / "a.html")
