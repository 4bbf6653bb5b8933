"""Audits of real outputs: the sheet, what it survives, and what is refused."""

import shutil
from collections import Counter

import numpy as np
import openpyxl
import pyarrow.parquet as pq
import pytest

import pipeline
from benchmarks.services import printed_by_tars, tars_in_process
from pipeline import InputError
from tars_model import Catalog
from tars_model.checkpoints.trained_texts import write_trained_texts
from tests.audits import MIXED, answered, corpus_rows, read_sheet, write_sheet
from tests.inputs import labelled_rows, open_data
from tests.pages import Page
from tests.tiny import LABELS, write_parquet

ROWS = corpus_rows(1500)
ROWS["text"][:3] = [None, "the new today", "=the query"]
TRUTH = dict(zip(ROWS["id"][1:], ROWS["truth"][1:], strict=True))


@pytest.fixture(scope="module")
def score(word_model):
    def run(corpus, output, labels=LABELS, **options):
        options = {"model": word_model, "keep": "truth", "track": False, "runner": "local"} | options
        return pipeline.score(corpus, labels, output, **options)

    return run


@pytest.fixture(scope="module")
def root(tmp_path_factory, score):
    """A corpus, its output `out`, an audit of that as `drawn.csv`, and the same with answers as `checked.csv`."""
    root = tmp_path_factory.mktemp("audit")
    score(write_parquet(root / "corpus/m.parquet", ROWS).parent, root / "out")
    pipeline.report(root / "out", review=root / "drawn.csv", pick="audit")
    write_sheet(root / "checked.csv", answered(read_sheet(root / "drawn.csv")))
    return root


@pytest.fixture(scope="module")
def whole(root):
    return pipeline.report(root / "out", checked=root / "checked.csv")


@pytest.fixture
def rows(root):
    return read_sheet(root / "checked.csv")


@pytest.fixture
def check(root, tmp_path):
    return lambda rows, **saving: pipeline.report(root / "out", checked=write_sheet(tmp_path / "a.csv", rows, **saving))


def assert_covers_the_truth(estimates, output):
    tags = {row["id"]: row["label"] or "none" for row in pq.read_table(output).to_pylist()}
    truths = {label: list(TRUTH.values()).count(label) / len(TRUTH) for label in [*LABELS, "none"]}
    truths["accuracy"] = np.mean([tags[id_] == label for id_, label in TRUTH.items()])
    for name, found in (estimates.shares | {"none": estimates.none, "accuracy": estimates.accuracy}).items():
        # Half as wide again, so that no draw misses by chance.
        assert abs(truths[name] - found.value) <= 1.5 * max(found.high - found.value, found.value - found.low), name


def test_the_sheet_has_no_answers_and_its_chances_add_up_to_the_corpus(root):
    rows = read_sheet(root / "drawn.csv")
    assert " ".join(rows[0]) == "id text label true_label in_doubt score runner_up truth chance audit_key"
    assert len({row["id"] for row in rows}) == 200
    assert {row["true_label"] for row in rows} == {""}
    assert sum(1 / float(row["chance"]) for row in rows) == pytest.approx(1499, rel=0.03)
    assert {row["label"] for row in rows[:12]} == set(LABELS)


def test_the_estimates_correct_the_shares_in_json_in_python_and_on_the_page(root, whole, tmp_path):
    assert_covers_the_truth(whole.estimates, root / "out")
    space = whole.estimates.shares["space"]
    assert space.high < whole.tagged.shares["space"]
    assert whole.estimates.precision["space"].high < whole.estimates.recall["space"].low
    assert sum(each.value for each in [*whole.estimates.shares.values(), whole.estimates.none]) == pytest.approx(1)
    assert (whole.audit.documents, whole.audit.checked, whole.audit.more_rows, whole.warnings) == (1499, 200, 600, [])
    assert whole.to_pandas().loc["space", "share_high"] == space.high

    command = ["report", root / "out", "--checked", root / "checked.csv"]
    _, printed = tars_in_process(*command, "--output", tmp_path / "a.html", "--title", "What people write about")
    assert list(printed["estimates"]) == ["accuracy", "none", "shares", "precision", "recall"]
    assert printed["estimates"]["shares"]["space"] == {"value": space.value, "low": space.low, "high": space.high}
    page = Page((tmp_path / "a.html").read_text())
    assert "What people write about In a random audit of 200 of 1,499 documents" in page.text
    interval = f"{100 * space.low:.1f}\N{EN DASH}{space.high:.1%}"
    assert ["space", "", f"{space.value:.1%}", interval, f"{whole.tagged.shares['space']:.1%}"] in page.rows
    assert "600 more would halve" in printed_by_tars(*command)[1]


def test_a_spreadsheet_may_sort_it_and_change_its_numbers(whole, rows, check):
    saved = [row | {"id": int(row["id"]), "chance": "0,13", "true_label": row["true_label"].upper()} for row in rows]
    saved.sort(key=lambda row: row["text"])
    assert check(saved, encoding="cp1252", delimiter=";").estimates == whole.estimates


def test_a_workbook_offers_the_answers_and_comes_back(root, whole, rows, tmp_path):
    pipeline.report(root / "out", review=(file := tmp_path / "a.xlsx"), pick="audit")
    sheet, choices = workbook = openpyxl.load_workbook(file)
    assert [answer for (answer,) in choices.values] == ["ok", "none", *LABELS]
    for number, row in enumerate(rows, 2):
        sheet.cell(number, 4, row["true_label"])
    workbook.save(file)
    assert pipeline.report(root / "out", checked=file).estimates == whole.estimates


def test_rows_that_nobody_checked_count_for_nothing_whether_or_not_they_are_deleted(root, whole, rows, check):
    part = check(rows[:60] + [row | {"true_label": ""} for row in rows[60:]])
    assert (part.audit.checked, part.warnings) == (60, [])
    assert part.estimates == check(rows[:60]).estimates
    assert_covers_the_truth(part.estimates, root / "out")
    widths = [each.estimates.accuracy.high - each.estimates.accuracy.low for each in (part, whole)]
    assert 1.5 < widths[0] / widths[1] < 2.5


@pytest.mark.parametrize("order", ["label", "score", "id", "true_label"])
def test_a_part_that_is_not_random_widens_the_intervals(root, rows, check, order):
    scores = pq.read_table(root / "out").to_pandas().set_index("id")["score"]
    rows.sort(key=lambda row: scores[row["id"]] if order == "score" else row[order])
    result = check([row for row in rows if row["true_label"] != "ok"] if order == "true_label" else rows[:100])
    assert "no fair part" in result.warnings[0]
    assert result.estimates.accuracy.high - result.estimates.accuracy.low > 0.4
    assert_covers_the_truth(result.estimates, root / "out")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: [row | {"true_label": ""} for row in rows], "has been checked"),
        (lambda rows: [*rows, rows[0] | {"id": "mine", "audit_key": ""}], "'mine' has no audit_key"),
        (lambda rows: [rows[0] | {"audit_key": rows[0]["audit_key"].replace("a", "b", 3)}], "no audit_key as tars"),
        (lambda rows: [*rows, rows[0]], "checked rows twice"),
        (lambda rows: [a | {"audit_key": b["audit_key"]} for a, b in zip(rows, rows[::-1], strict=True)], "sorting"),
        (lambda rows: [rows[0] | {"true_label": "yes"}], "lacks: 'yes'"),
        (lambda rows: [rows[0] | {"true_label": "food; space"}], "gives only one"),
        (lambda rows: [{name: row[name] for name in ("text", "label", "in_doubt")} for row in rows], "no audit sheet"),
    ],
)
def test_a_sheet_that_cannot_be_trusted_is_refused(rows, check, change, message):
    with pytest.raises(InputError, match=message):
        check(change(rows))


def test_another_corpus_is_refused_though_it_has_the_same_ids(root, score, tmp_path):
    score(write_parquet(tmp_path / "m.parquet", corpus_rows(1500, seed=1)), tmp_path / "out")
    with pytest.raises(InputError, match="belongs to another corpus"):
        pipeline.report(tmp_path / "out", checked=root / "checked.csv")


@pytest.mark.parametrize("new_file", ["m.parquet", "z.parquet", "a.parquet"])
def test_it_speaks_for_the_rows_that_it_was_drawn_from(root, whole, score, tmp_path, new_file):
    corpus = shutil.copytree(root / "corpus", tmp_path / "corpus")
    more = corpus_rows(900, seed=1, first=1500) | {"text": ["moon star"] * 900}
    write_parquet(corpus / new_file, {name: ROWS[name] + more[name] for name in ROWS} if new_file[0] == "m" else more)
    score(corpus, tmp_path / "out")
    result = pipeline.report(tmp_path / "out", checked=root / "checked.csv")
    assert "drawn from 1,500 documents" in result.warnings[0]
    assert result.estimates.accuracy == whole.estimates.accuracy
    # With the new rows first, the estimates rest on the sheet alone.
    tolerance = 0.01 if new_file[0] == "a" else 1e-9
    assert result.estimates.shares["space"].value == pytest.approx(whole.estimates.shares["space"].value, abs=tolerance)


def test_it_judges_the_tags_of_a_later_run_even_without_the_inputs(root, whole, score, tmp_path):
    corpus = shutil.copytree(root / "corpus", tmp_path / "corpus")
    score(corpus, tmp_path / "out", {"sport": "food", "food": "sport", "space": "space"}, layout="pairs")
    shutil.rmtree(corpus)
    estimates = pipeline.report(tmp_path / "out", checked=root / "checked.csv").estimates
    assert estimates.accuracy.high < 0.2
    assert estimates.shares["sport"].value == pytest.approx(whole.estimates.shares["sport"].value, abs=0.01)
    with pytest.raises(InputError, match="needs all of its inputs"):
        pipeline.report(tmp_path / "out", review=tmp_path / "a.csv", pick="audit")


def test_it_teaches_the_next_model_and_then_cannot_judge_it(root, rows, score, word_model, tmp_path):
    examples = dict(labelled_rows(open_data(root / "checked.csv", Catalog(LABELS))))
    assert Counter(LABELS[own[0]] if own else "none" for own in examples.values()) == Counter(r["truth"] for r in rows)
    model = shutil.copytree(word_model, tmp_path / "model")
    (model / "config.json").write_text("{}")
    write_trained_texts(model, examples, word_model)
    score(root / "corpus", tmp_path / "out", model=model)
    with pytest.raises(InputError, match=r"200 of the 200 checked rows .* trained the model"):
        pipeline.report(tmp_path / "out", checked=root / "checked.csv")

    pipeline.report(tmp_path / "out", review=(file := tmp_path / "new.csv"), pick="audit")
    new_rows = answered(read_sheet(file))
    [warning] = pipeline.report(tmp_path / "out", checked=write_sheet(file, new_rows)).warnings
    assert "new documents may do worse" in warning
    with pytest.raises(InputError, match="several audits"):
        pipeline.report(root / "out", checked=write_sheet(file, rows + new_rows))


def test_a_larger_audit_keeps_the_answers_and_halves_the_intervals(root, whole, tmp_path):
    file = tmp_path / "more.csv"
    pipeline.report(root / "out", review=file, pick="audit", review_rows=800, checked=root / "checked.csv")
    kept = [row for row in read_sheet(file) if row["true_label"]]
    assert len(kept) > 180
    assert all(row["true_label"] == row["truth"] for row in kept)
    larger = pipeline.report(root / "out", checked=write_sheet(file, answered(read_sheet(file)))).estimates.accuracy
    assert larger.high - larger.low < (whole.estimates.accuracy.high - whole.estimates.accuracy.low) / 2


TREE = {"today": ["sport", "food"], "new": ["space"]}


@pytest.mark.parametrize(
    ("labels", "options", "answers", "shares", "none"),
    [
        (LABELS, {"multi_label": True}, ["sport; food", "none"], {"sport": 0.5, "food": 0.5, "space": 0}, 0.5),
        (TREE, {"tree": True}, ["sport", "food"], {"today": 1, "sport": 0.5, "new": 0}, 0),
        ([*LABELS, "other"], {}, ["none", "other"], {"other": 1, "sport": 0}, 1),
        (MIXED, {}, ["food; goal; soup; oven", "moon"], {"food": 0.5, "other": 0.5, "soup": 0.5, "moon": 0.5}, 0),
    ],
)
def test_checking_every_row_gives_exact_figures_for_any_catalog(
    score, tmp_path, labels, options, answers, shares, none
):
    score(write_parquet(tmp_path / "a.parquet", corpus_rows(20)), tmp_path / "out", labels, **options)
    pipeline.report(tmp_path / "out", review=(file := tmp_path / "a.csv"), pick="audit")
    rows = read_sheet(file)
    write_sheet(file, [row | {"true_label": "ok"} for row in rows])
    confirmed = pipeline.report(tmp_path / "out", checked=file)
    assert confirmed.estimates.accuracy.low == pytest.approx(1)
    assert {id_: x.value for id_, x in confirmed.estimates.shares.items() if x.value} == pytest.approx(
        confirmed.tagged.shares
    )

    write_sheet(file, [row | {"true_label": answers[number % 2]} for number, row in enumerate(rows)])
    result = pipeline.report(tmp_path / "out", tmp_path / "a.html", checked=file)
    for found, share in [
        *((result.estimates.shares[id_], shares[id_]) for id_ in shares),
        (result.estimates.none, none),
    ]:
        assert [found.low, found.high] == pytest.approx([share, share])
    assert result.audit.more_rows == 0
    if labels is MIXED:
        assert result.audit.tasks["height"].mean.value == pytest.approx(2)
        assert result.audit.tasks["topic"].none.value == pytest.approx(0.5)
        assert "none for the task 'queue'" in result.warnings[0]
