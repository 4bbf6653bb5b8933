import shlex
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

import pipeline
from benchmarks.services import printed_by_tars, tars_in_process
from tars_model import Catalog, Classifier, InputError
from tars_model.decisions.calibration_context import CalibrationContext
from tests.tiny import LABELS, toy_rows, write_parquet


@pytest.fixture(scope="module")
def data(tmp_path_factory, nli_model):
    """The model's own answers, but where it is least sure: there no label holds."""
    texts = toy_rows(120)["text"]
    rows = Classifier.load(nli_model).predict(texts, LABELS)
    cut = np.median([row["score"] for row in rows])
    labels = [row["label"] if row["score"] > cut else ["oos", None, ""][n % 3] for n, row in enumerate(rows)]
    return write_parquet(tmp_path_factory.mktemp("data") / "data.parquet", {"text": texts, "label": labels})


def test_rows_of_no_label_are_judged_and_a_calibrated_catalog_abstains_on_them(data, tmp_path, nli_model):
    (catalog := tmp_path / "labels.csv").write_text("id,owner\nsport,web\noos,\nfood,\nspace,=x\n")
    options = {"model": nli_model, "none_label": "oos"}
    before = pipeline.evaluate(data, catalog, **options)
    assert (before.no_label, before.documents) == (60, 120)
    assert before.accuracy == 0.5
    assert not before.multi_label

    flags = ["--target-precision", 0.99, "--model", nli_model, "--none-label", "oos"]
    _, shown = printed_by_tars("calibrate", data, "--labels", catalog, "--output", catalog, *flags)
    assert "The target of 0.99 is met" in shown
    after = pipeline.evaluate(data, catalog, **options)
    assert after.precision > 0.97
    assert after.no_label_right >= 58
    assert after.coverage == pytest.approx(0.5, abs=0.05)
    assert [line.split(",")[1] for line in catalog.read_text().splitlines()] == ['"owner"', '"web"', '""', '"\'=x"']


@pytest.fixture(scope="module")
def calibrated(data, tmp_path_factory, nli_model):
    file = tmp_path_factory.mktemp("catalog") / "my labels.yaml"
    pipeline.calibrate(data, LABELS, file, model=nli_model, none_label="oos")
    return file


def test_a_catalog_of_another_model_is_refused_wherever_it_would_decide(data, calibrated, tmp_path, dual_model):
    classifier = Classifier.load(dual_model)
    for decide in [
        lambda: pipeline.predict("goal", calibrated, model=dual_model),
        lambda: pipeline.tag(["goal"], calibrated, model=dual_model),
        lambda: pipeline.evaluate(data, calibrated, model=dual_model, none_label="oos"),
        lambda: pipeline.score(data, calibrated, tmp_path / "out", model=dual_model, track=False),
        lambda: pipeline.score(data, calibrated, tmp_path / "out", model=dual_model, dry_run=True),
        lambda: classifier.predict("goal", calibrated),
        lambda: classifier.predict("goal", classifier.encode_catalog(calibrated)),
    ]:
        with pytest.raises(InputError, match=r"calibrated for another model.*`tars calibrate "):
            decide()
    assert not (tmp_path / "out").exists()
    assert classifier.score(["goal"], calibrated).values.shape == (1, 3)


@pytest.mark.parametrize(
    "change",
    [{"template": "it's {}"}, {"multi_label": True}, {"long_text": "windows"}, {"max_length": 16}, {"model": "dual"}],
)
def test_the_command_in_a_refusal_mends_the_catalog(data, calibrated, tmp_path, nli_model, dual_model, change):
    catalog = shutil.copy(calibrated, tmp_path)
    options = change | {"model": dual_model if "model" in change else nli_model}
    with pytest.raises(InputError) as refusal:
        pipeline.predict("goal", catalog, **options)
    _, *command = shlex.split(str(refusal.value).split("`")[1])
    assert command[:4] == ["calibrate", str(data), "--none-label", "oos"]
    assert tars_in_process(*command)[0] == 0
    assert pipeline.predict("goal", catalog, **options).warnings == []


def test_only_calibrated_thresholds_belong_to_a_model_and_a_wording(calibrated, nli_model, dual_model):
    first, *others = Catalog.load(calibrated)
    with pytest.raises(InputError, match="of 'sport' were calibrated with another wording"):
        pipeline.predict("goal", [replace(first, name="team"), *others], model=nli_model)
    own = [replace(label, threshold=1, calibrated_for=None) for label in [first, *others]]
    assert pipeline.predict("goal", own, model=dual_model).predictions[0]["label"] is None


def test_the_model_that_picks_a_shortlist_need_not_be_the_calibrated_one(data, calibrated, nli_model, dual_model):
    options = {"model": nli_model, "none_label": "oos", "shortlist": 2, "shortlist_model": dual_model}
    assert 0 < pipeline.evaluate(data, calibrated, **options).shortlist_recall <= 1


def test_a_new_model_leaves_a_finished_output_as_it_is(data, calibrated, tmp_path, nli_model, dual_model):
    out = tmp_path / "out"
    pipeline.score(data, calibrated, out, model=nli_model, track=False)
    before = {file: file.read_bytes() for file in out.iterdir() if file.is_file()}
    with pytest.raises(InputError, match="for another model"):
        pipeline.score(data, calibrated, out, model=dual_model, on_change="rescore", track=False)
    assert {file: file.read_bytes() for file in out.iterdir() if file.is_file()} == before


def test_an_output_with_stale_thresholds_is_refused_only_when_it_has_rows_to_score(
    calibrated, tmp_path, dual_model, monkeypatch
):
    corpus = write_parquet(tmp_path / "corpus/a.parquet", toy_rows(6)).parent
    score = partial(pipeline.score, corpus, calibrated, tmp_path / "out", model=dual_model, track=False)
    with monkeypatch.context() as patch:  # as a version that only warned left it
        patch.setattr(CalibrationContext, "check", lambda *_: None)
        score()
    assert score().scored == 0
    write_parquet(corpus / "b.parquet", toy_rows(6, seed=1))
    with pytest.raises(InputError, match="for another model"):
        score()


def test_a_missed_target_exits_with_3_and_writes_nothing(tmp_path, nli_model):
    data = write_parquet(tmp_path / "a.parquet", toy_rows(120))
    (catalog := tmp_path / "labels.yaml").write_text(source := "# ours\n- sport\n- food\n- space\n")
    command = ["calibrate", data, "--labels", catalog, "--model", nli_model, "--target-precision", 0.99]
    for flags in ([], ["--require-target"]):
        assert tars_in_process(*command, "--output", catalog, *flags)[0] == 3
    result = pipeline.calibrate(data, catalog, tmp_path / "new.csv", model=nli_model, target_precision=0.99)
    assert result.refused
    assert result.target_met is False
    assert result.output is None
    assert "cannot be met" in result.warnings[0]
    assert sorted(tmp_path.iterdir()) == [data, catalog]
    assert catalog.read_text() == source

    assert tars_in_process(*command, "--output", catalog, "--no-require-target")[0] == 0
    assert all(label.calibrated_for for label in Catalog.load(catalog))


def test_neither_the_data_nor_a_file_of_the_users_is_replaced(tmp_path):
    data = write_parquet(tmp_path / "a.parquet", toy_rows(3) | {"id": LABELS})
    more = write_parquet(tmp_path / "b.parquet", toy_rows(9))
    (notes := tmp_path / "notes.csv").write_text("id,name\nsport,Sport\n")
    (link := tmp_path / "link.parquet").symlink_to(data)
    for labels, output in [(LABELS, data), (LABELS, link), (data, data), (LABELS, notes)]:
        with pytest.raises(InputError, match="never replaced"):
            pipeline.calibrate([data, more], labels, output, model=tmp_path / "none", overwrite=True)


def test_a_label_that_is_switched_off_is_named(tmp_path, dual_model):
    texts = toy_rows(150)["text"]
    chosen = [row["label"] for row in Classifier.load(dual_model).predict(texts, LABELS)]
    never_right = min(set(chosen), key=chosen.count)
    rows = {"text": texts, "label": [None if label == never_right else label for label in chosen]}
    data = write_parquet(tmp_path / "a.parquet", rows)
    result = pipeline.calibrate(data, LABELS, tmp_path / "a.csv", model=dual_model, target_precision=1)
    assert never_right in pipeline.evaluate(data, tmp_path / "a.csv", model=dual_model).never_chosen
    assert any(f"no row gets {never_right!r} any more" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("header", "added"),
    [
        ("Label,Name,Owner Team", "threshold,calibrated_for"),
        ("Owner Team,ID,Label,Threshold ,Calibrated For", ""),
        ("Note,Label-ID,Note", "name,threshold,calibrated_for"),
    ],
)
def test_a_calibrated_catalog_keeps_its_header(data, tmp_path, nli_model, header, added):
    names = [name.strip() for name in header.split(",")]
    rows = [",".join("" if name.startswith(("Thr", "Cal")) else label for name in names) for label in LABELS]
    (catalog := tmp_path / "labels.csv").write_text("\n".join([header, *rows]))
    for _ in range(2):
        result = pipeline.calibrate(data, catalog, catalog, model=nli_model, none_label="oos")
    written = pd.read_csv(catalog, encoding="utf-8-sig")
    assert [name.removesuffix(" (3)") for name in written] == names + [name for name in added.split(",") if name]
    assert written[names[0]].tolist() == LABELS
    assert {label.id: label.threshold for label in Catalog.load(catalog)} == result.thresholds


@pytest.mark.parametrize(("comment", "copies"), [("  # not esports", 1), ("", 0)])
def test_comments_that_calibration_writes_over_are_kept_beside_the_file(data, tmp_path, nli_model, comment, copies):
    source = f"sport: 'sport #1'{comment}\nfood: {{Name: food, Owner Team: web}}\nspace: space\n"
    (catalog := tmp_path / "labels.yaml").write_text(source)
    result = pipeline.calibrate(data, catalog, catalog, model=nli_model, none_label="oos")
    assert [file.read_text() for file in tmp_path.glob("*.orig")] == [source] * copies
    assert sum("without its comments" in warning for warning in result.warnings) == copies
    assert "Owner Team: web" in catalog.read_text()
    assert [label.name for label in Catalog.load(catalog)] == ["sport #1", "food", "space"]


def test_mistakes_are_refused_before_the_model_is_needed(data, tmp_path):
    for output, options, message in [
        (tmp_path / "a.txt", {}, r"End it with \.csv"),
        (tmp_path / "a.csv", {"limit": 3}, "needs at least|no usable rows"),
        (tmp_path / "a.csv", {"none_label": []}, "'oos'.*--none-label"),
    ]:
        with pytest.raises(InputError, match=message):
            pipeline.calibrate(data, LABELS, output, model=tmp_path / "none", **{"none_label": "oos"} | options)
