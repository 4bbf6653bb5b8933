import numpy as np
import pandas as pd
import pytest

import pipeline
from benchmarks.services import tars_in_process
from tars_model import Catalog, Classifier, InputError
from tests.services import tars
from tests.tiny import LABELS, toy_rows, write_parquet


@pytest.fixture
def data(tmp_path, nli_model):
    """The model's own answers, but where it is least sure: there no label holds."""
    texts = toy_rows(120)["text"]
    rows = Classifier.load(nli_model).predict(texts, LABELS)
    cut = np.median([row["score"] for row in rows])
    labels = [row["label"] if row["score"] > cut else ["oos", None, ""][n % 3] for n, row in enumerate(rows)]
    return write_parquet(tmp_path / "data.parquet", {"text": texts, "label": labels})


def test_rows_of_no_label_are_judged_and_a_calibrated_catalog_abstains_on_them(data, tmp_path, nli_model):
    (catalog := tmp_path / "labels.csv").write_text("id,owner\nsport,web\noos,\nfood,\nspace,=x\n")
    options = {"model": nli_model, "none_label": "oos"}
    before = pipeline.evaluate(data, catalog, **options)
    assert (before.documents, before.no_label, before.accuracy, before.multi_label) == (120, 60, 0.5, False)

    shown = tars("calibrate", data, "--labels", catalog, "--output", catalog, "--target-precision", 0.99,
                 "--model", nli_model, "--none-label", "oos").stdout  # fmt: skip
    assert "The target of 0.99 is met" in shown
    after = pipeline.evaluate(data, catalog, **options)
    assert after.precision > 0.97
    assert after.no_label_right >= 58
    assert after.coverage == pytest.approx(0.5, abs=0.05)
    assert [line.split(",")[1] for line in catalog.read_text().splitlines()] == ['"owner"', '"web"', '""', '"\'=x"']


def test_another_model_or_wording_is_warned_about(data, tmp_path, nli_model, dual_model, caplog):
    pipeline.calibrate(data, LABELS, catalog := tmp_path / "a.yaml", model=nli_model, none_label="oos")
    pipeline.predict("goal", catalog, model=nli_model)
    assert "calibrated" not in caplog.text
    for predict, warning in [
        (lambda: pipeline.predict("goal", catalog, model=dual_model), f"for another model, {nli_model}"),
        (lambda: Classifier.load(dual_model).predict("goal", catalog), "for another model"),
        (lambda: pipeline.predict("goal", catalog, model=nli_model, template="a {}"), "with another wording"),
    ]:
        caplog.clear()
        predict()
        assert caplog.text.count(warning) == 1


def test_a_target_out_of_reach_is_said_to_be(tmp_path, nli_model):
    data = write_parquet(tmp_path / "a.parquet", toy_rows(120))
    result = pipeline.calibrate(data, LABELS, tmp_path / "a.json", model=nli_model, target_precision=0.99)
    assert (result.target_met, "cannot be met" in result.warnings[0], result.exit_code) == (False, True, 0)
    flags = ["--labels", ",".join(LABELS), "--model", nli_model, "--target-precision", 0.99, "--require-target"]
    code, printed = tars_in_process("calibrate", data, *flags, "--output", tmp_path / "b.json")
    assert (code, printed["output"], (tmp_path / "b.json").exists()) == (3, None, False)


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
        (data, {}, "is not a calibrated catalog"),
        (tmp_path / "a.txt", {}, r"End it with \.csv"),
        (tmp_path / "a.csv", {"limit": 3}, "needs at least|no usable rows"),
        (tmp_path / "a.csv", {"none_label": []}, "'oos'.*--none-label"),
    ]:
        with pytest.raises(InputError, match=message):
            pipeline.calibrate(data, LABELS, output, model=tmp_path / "none", **{"none_label": "oos"} | options)
