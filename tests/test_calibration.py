import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import pipeline
from benchmarks.services import tars_in_process
from tars_model import Catalog, Classifier, DecisionRule, InputError, Label, Scores
from tars_model.calibration.candidates import Candidates, contenders
from tars_model.calibration.thresholds import cross_validate, fit_thresholds
from tars_model.catalog.writing import write_catalog
from tars_model.decisions import Cells, Decider
from tars_model.metrics import measure
from tars_model.tags import Tags
from tests.services import tars
from tests.tiny import LABELS, toy_rows, write_parquet


def simulated(rows, biases, seed, multi_label=True, shares=0.3, gap=3.0):
    """Each label's scores are shifted by its bias, as a wording shifts them."""
    generator, catalog = np.random.default_rng(seed), Catalog(map(str, range(len(biases))))
    truth = generator.random((rows, len(biases))) < shares
    if not multi_label:  # one in five belongs to no label
        truth = generator.integers(0, 1.25 * len(biases), rows)[:, None] == np.arange(len(biases))
    scores = expit(gap * truth + biases + generator.normal(size=truth.shape)).astype(np.float32)
    order = np.argsort(-scores, axis=1)
    cells = Cells(np.repeat(np.arange(rows), len(biases)), order.ravel(), np.take_along_axis(scores, order, 1).ravel())
    true = [np.flatnonzero(row).tolist() for row in truth]
    return Candidates.of(cells, true, catalog, multi_label), true


def judged(thresholds, candidates, true):
    passed = candidates.scores >= np.broadcast_to(thresholds, candidates.label_count)[candidates.labels]
    return measure(true, candidates.chosen(passed, len(true)), list(map(str, range(candidates.label_count))))


def test_thresholds_for_f1_follow_each_labels_bias():
    biases = np.array([-6, -1.5, 2])
    fit, unseen = fit_thresholds(simulated(500, biases, 0)[0], None), simulated(5000, biases, 1)
    # Halfway between the two means, and a little higher since true labels are the rarer.
    np.testing.assert_allclose(logit(fit.thresholds), biases + 1.7, atol=0.6)
    assert judged(fit.thresholds, *unseen).macro_f1 > 0.87 > 0.6 > judged(0.5, *unseen).macro_f1


def test_a_label_with_few_examples_leans_on_the_shared_threshold():
    # The last three would each do best with a cut far below that of the others.
    shares, biases = np.array([0.5, 0.5, 0.5, 0.1, 0.005, 0]), np.array([-4, -4, -4, -12, -12, -12])
    candidates, _ = simulated(400, biases, 0, shares=shares, gap=8)
    assert 0 < candidates.support[4] < 4
    fit = fit_thresholds(candidates, None)
    common, rare, unseen = logit(fit.shared) - logit(fit.thresholds[3:])
    assert (common > 4, 0 < rare < 2, unseen) == (True, True, 0)


def test_a_label_that_only_soaks_up_unrelated_text_is_restrained():
    labels, generator = np.arange(400) % 4, np.random.default_rng(0)
    scores = np.where(labels == 3, generator.uniform(0.5, 0.8, 400), generator.uniform(0.4, 1, 400)).astype(np.float32)
    true = [[label] * (label < 3) for label in labels.tolist()]
    candidates = Candidates.of(Cells(np.arange(400), labels, scores), true, Catalog("abcd"), multi_label=False)
    assert judged(fit_thresholds(candidates, None).thresholds, candidates, true).accuracy == 1


def test_each_task_has_its_own_candidate_however_low_it_scores():
    catalog = Catalog(Label(str(number), task="ab"[number >= 30]) for number in range(32))
    decider, values = Decider(catalog, DecisionRule()), np.linspace([1] * 2, [0.1] * 2, 32, dtype=np.float32).T.copy()
    results = contenders(decider.decide(Scores(catalog, values, np.zeros(2, np.int8))), decider)
    assert [len(scores) for scores in results["scores"].to_pylist()] == [12, 12]
    candidates = Candidates.of(Tags.of_documents(results, decider).scored, [[0, 31], [5]], catalog, multi_label=False)
    assert (candidates.labels.tolist(), candidates.right.tolist()) == ([0, 30, 0], [True, False, False])


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_target_precision_holds_on_unseen_rows(multi_label):
    biases = np.linspace(-2.5, -0.5, 8)
    (candidates, _), unseen = simulated(1000, biases, 0, multi_label), simulated(20_000, biases, 1, multi_label)
    fit = fit_thresholds(candidates, 0.95)
    assert fit.reached
    assert judged(fit.thresholds, *unseen).precision == pytest.approx(0.95, abs=0.02)
    assert judged(fit.thresholds, *unseen).coverage > 0.4
    assert candidates.right[cross_validate(candidates, 0.95)].mean() == pytest.approx(0.95, abs=0.02)


def test_scores_that_say_nothing_cannot_reach_a_target_or_look_good():
    candidates, _ = simulated(300, np.zeros(30), 0, gap=0)
    assert not fit_thresholds(candidates, 0.9).reached
    assert candidates.right[cross_validate(candidates, None)].mean() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("suffix", [".csv", ".yaml", ".json", ".parquet"])
def test_a_catalog_comes_back_as_it_was_written(tmp_path, suffix):
    ids = ["007", "no", "null", "=1+1", "'=1", "-", 'a,"b";c', "日本"]
    catalog = Catalog(Label(id_, f"@{id_}", 1e-9 * number, "t", "model #1-2") for number, id_ in enumerate(ids))
    write_catalog(catalog, tmp_path / f"a{suffix}")
    assert Catalog.load(tmp_path / f"a{suffix}") == catalog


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
