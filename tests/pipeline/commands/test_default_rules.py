"""What a run reads and which model it takes by default, and the rules that an existing output keeps."""

import json
import shutil
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants
from safetensors.numpy import load_file, save_file

import pipeline
from benchmarks.random_models import save_random_dual
from tars_model import Classifier, InputError
from tars_model.checkpoints.card import TABLE_NAME, WEIGHTS_FILE, ModelCard
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, DEFAULT_PAIR_MODEL, MULTILINGUAL_DUAL_MODEL
from tars_model.engines.stand_ins import RecordingEngine, ReplayingEngine
from tars_model.tokens import english
from tests.tiny import LABELS, SHAPE, WORDS, toy_rows, write_parquet

ENGLISH = [f"My parcel {n} has still not arrived." for n in range(30)]
GERMAN = [f"Mein Paket {n} ist nicht angekommen." for n in range(30)]
MARKED_UP = ["soup", "<p class=rocket>soup</p>"]


@pytest.fixture(scope="module")
def hub_cache(tmp_path_factory, nli_model, dual_model):
    cache = tmp_path_factory.mktemp("hub")
    multilingual = save_random_dual(cache / "many", ["das", "paket", *WORDS], max_length=48, **SHAPE)
    models = {DEFAULT_PAIR_MODEL: nli_model, DEFAULT_DUAL_MODEL: dual_model, MULTILINGUAL_DUAL_MODEL: multilingual}
    for name, folder in models.items():
        repository = cache / f"models--{name.replace('/', '--')}"
        (repository / "snapshots").mkdir(parents=True)
        (repository / "snapshots" / ("0" * 40)).symlink_to(folder)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("0" * 40)
    return cache


@pytest.fixture(autouse=True)
def _tiny_default_models(hub_cache, dual_model, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(hub_cache))
    backend = Classifier.load(dual_model).tokeniser.backend
    monkeypatch.setitem(english.ENGLISH_VOCABULARIES, "tiny", {"the": backend.token_to_id("the")})


@pytest.fixture
def night(tmp_path):
    """Adds a file of texts to the corpus, if there are any, and scores the corpus."""

    def run(texts=None, output="out", labels=LABELS, **options):
        if texts is not None:
            write_parquet(tmp_path / f"in/{len(list(tmp_path.glob('in/*')))}.parquet", {"text": texts})
        return pipeline.score(tmp_path / "in", labels, tmp_path / output, track=False, runner="local", **options)

    return run


@pytest.fixture
def old_output(night, tmp_path):
    """An output of format version 1, with none of the later rules."""
    night(MARKED_UP, model=DEFAULT_PAIR_MODEL, raw_text=True, force_label=True)
    manifest = tmp_path / "out/_manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 1}))


def reads_markup(result):
    plain, marked_up = result.to_pandas()["score"][:2]
    return plain != pytest.approx(marked_up, abs=1e-5)


def test_an_output_keeps_its_way_of_reading_until_the_flag_is_given(night):
    assert not reads_markup(night(MARKED_UP, output="default"))
    assert reads_markup(night(raw_text=True))
    assert night().scored == 0
    with pytest.raises(InputError, match="--raw-text"):
        night(raw_text=False)
    assert not reads_markup(night(raw_text=False, on_change="rescore"))
    assert night().scored == 0


@pytest.fixture(scope="module")
def refusing_model(tmp_path_factory, nli_model):
    """A pair model that scores every label near 0."""
    folder = shutil.copytree(nli_model, tmp_path_factory.mktemp("refusing") / "model")
    weights = load_file(folder / WEIGHTS_FILE)
    save_file(weights | {"classifier.bias": np.float32([-20, 0])}, folder / WEIGHTS_FILE, {"format": "pt"})
    return folder


def test_an_output_keeps_forcing_labels_until_it_is_told_not_to(night, refusing_model, tmp_path):
    assert night(ENGLISH, output="default", model=refusing_model).unlabelled == 30
    assert night(model=refusing_model, force_label=True).unlabelled == 0
    # Such a manifest names no rule, just as those of earlier releases do.
    assert not {"force_label", "model_rule"} & set(
        json.loads((tmp_path / "out/_manifest.json").read_text())["settings"]
    )
    later = night(ENGLISH, model=refusing_model)
    assert (later.scored, later.unlabelled) == (30, 0)
    with pytest.raises(InputError, match="--force-label"):
        night(model=refusing_model, force_label=False)
    changed = night(model=refusing_model, force_label=False, on_change="rescore")
    assert (changed.unlabelled, changed.pairs) == (60, 0)
    assert night(model=refusing_model).scored == 0


def test_measuring_follows_the_models_rule_and_calibration_replaces_it(refusing_model, tmp_path):
    texts = toy_rows(60)["text"]
    best = [row["label"] for row in Classifier.load(refusing_model).predict(texts, LABELS, force_label=True)]
    evaluate = partial(pipeline.evaluate, {"text": texts, "label": best}, model=refusing_model)
    assert evaluate(labels=LABELS).coverage == 0
    assert evaluate(labels=LABELS, force_label=True).accuracy == 1
    pipeline.calibrate({"text": texts, "label": best}, LABELS, tmp_path / "labels.csv", model=refusing_model)
    assert evaluate(labels=tmp_path / "labels.csv").accuracy == 1
    unfitting = {"text": texts, "label": ["sport", None, "other"] * 20}
    assert pipeline.evaluate(unfitting, [*LABELS, "other"], model=refusing_model).accuracy == 2 / 3


@pytest.mark.usefixtures("old_output")
def test_an_old_output_keeps_its_rules_and_says_once_how_to_take_up_the_new_ones(night):
    first = night(GERMAN)
    assert first.scored == 30
    assert "unreadable" not in first.statuses
    assert "--no-raw-text --no-force-label --on-change rescore" in first.warnings[0]
    assert night().warnings == []
    anew = night(overwrite=True)
    assert anew.model["name"] == MULTILINGUAL_DUAL_MODEL
    assert not reads_markup(anew)


@pytest.mark.usefixtures("old_output")
def test_a_new_output_follows_the_one_that_it_reuses(night, tmp_path):
    assert night(output="new", reuse=tmp_path / "out").pairs == 0
    with pytest.raises(InputError, match="cannot be reused"):
        night(output="other", reuse=tmp_path / "out", raw_text=False)


@pytest.mark.parametrize("options", [{}, {"shortlist": 2}, {"labels": "examples/tree.csv", "tree": True}])
def test_a_first_run_takes_the_multilingual_model_and_later_runs_keep_it(night, options):
    first = night([*ENGLISH, *GERMAN[:5]], **options)
    assert first.model["name"] == MULTILINGUAL_DUAL_MODEL
    assert f"(German 14%). So {MULTILINGUAL_DUAL_MODEL} is used." in first.warnings[0]
    later = night(ENGLISH * 3, **options)
    assert later.model == first.model
    assert later.scored == 90
    assert "unreadable" not in later.statuses
    assert later.warnings == []


@pytest.mark.parametrize("options", [{}, {"layout": "pairs"}, {"layout": "wide"}, {"shortlist": 2}])
def test_rows_that_the_english_default_cannot_read_get_no_label(night, tmp_path, options):
    assert night([*ENGLISH, GERMAN[0]], **options).statuses["unreadable"] == 1
    later = night(GERMAN, **options)
    assert later.model["name"] == DEFAULT_PAIR_MODEL
    assert later.statuses["unreadable"] == 31
    assert later.unlabelled == 0
    rows = later.to_pandas()
    assert rows["label"].isna().tolist() == (rows["status"] == "unreadable").tolist()

    # Only the new label is scored, and only for the rows that can be read.
    grown = night(labels=[*LABELS, "moon"], on_change="rescore", **options)
    assert grown.statuses == later.statuses
    assert grown.pairs <= 30
    assert pipeline.report(tmp_path / "out", tmp_path / "page.html").statuses == later.statuses
    pipeline.export(tmp_path / "out", tmp_path / "all.parquet")
    assert pq.read_table(tmp_path / "all.parquet")["status"].to_pylist().count("unreadable") == 31


def test_a_named_model_is_never_replaced_and_labels_every_row(night):
    result = night(GERMAN, model=DEFAULT_PAIR_MODEL)
    assert result.model["name"] == DEFAULT_PAIR_MODEL
    assert sum(result.labels.values()) == 30
    assert night().scored == 0


def test_naming_the_model_that_an_output_chose_changes_nothing(night):
    night(GERMAN)
    assert night(model=MULTILINGUAL_DUAL_MODEL).scored == 0


def test_the_default_is_chosen_afresh_after_a_named_model(night, nli_model):
    night(GERMAN, model=nli_model)
    assert night(on_change="rescore").model["name"] == MULTILINGUAL_DUAL_MODEL
    assert night().scored == 0


def test_an_output_that_changes_to_a_named_encoder_is_settled_after_one_run(night, dual_model):
    night(ENGLISH)
    assert night(adapt=True, encoder=dual_model, dtype="float32", on_change="rescore").scored == 30
    assert night(adapt=True, encoder=dual_model, dtype="float32").scored == 0


def test_an_empty_first_night_settles_nothing(night):
    night(pa.array([], "string"))
    assert night(GERMAN).model["name"] == MULTILINGUAL_DUAL_MODEL


@pytest.mark.parametrize(
    "options", [{"multi_label": True}, {"threshold": 0.5}, {"labels": [{"id": "food", "threshold": 0.3}, {"id": "a"}]}]
)
def test_thresholds_never_meet_the_multilingual_models_raw_scores(night, options):
    result = night(GERMAN, **options)
    assert result.statuses == {"unreadable": 30}
    assert "not probabilities" in result.warnings[0]
    night(output="other")
    with pytest.raises(InputError, match="not probabilities"):
        night(output="other", on_change="rescore", **options)


def test_predict_and_evaluate_do_as_score_would():
    chosen = [row["label"] for row in Classifier.load(MULTILINGUAL_DUAL_MODEL).predict(GERMAN, LABELS)]
    assert [row["label"] for row in pipeline.predict(GERMAN, LABELS).predictions] == chosen
    assert pipeline.predict([*ENGLISH, GERMAN[0]], LABELS).predictions[-1]["status"] == "unreadable"
    result = pipeline.evaluate({"text": GERMAN, "label": chosen}, LABELS)
    assert result.model["name"] == MULTILINGUAL_DUAL_MODEL
    assert result.accuracy == 1


def test_tag_does_as_score_would():
    assert pipeline.tag(GERMAN, LABELS)["label"].null_count == 0
    assert pipeline.tag([*ENGLISH, GERMAN[0]], LABELS)["status"][-1].as_py() == "unreadable"


def test_a_catalog_that_was_calibrated_in_another_language_brings_its_model(night, tmp_path):
    chosen = [row["label"] for row in Classifier.load(MULTILINGUAL_DUAL_MODEL).predict(GERMAN, LABELS)]
    pipeline.calibrate({"text": GERMAN, "label": chosen}, LABELS, tmp_path / "labels.csv")
    assert night(ENGLISH, labels=tmp_path / "labels.csv").model["name"] == MULTILINGUAL_DUAL_MODEL


def test_a_model_that_was_adapted_from_the_english_default_marks_later_languages(night):
    night(toy_rows(60)["text"], adapt=True)
    assert night(GERMAN[:5], adapt=True).statuses["unreadable"] == 5


def test_a_static_model_checks_each_row_once_its_sample_shows_another_language(tmp_path, dual_model):
    shutil.copy(dual_model / "tokenizer.json", tmp_path)
    save_file({TABLE_NAME: np.ones((500, 4), np.float32)}, tmp_path / WEIGHTS_FILE)
    ModelCard(kind="static", max_length=48).save(tmp_path)
    classifier = Classifier.load(tmp_path)
    classifier.marks_unreadable = True
    statuses = classifier.score([ENGLISH[0], GERMAN[0]] * 200, LABELS).statuses
    assert statuses == ["ok", "unreadable"] * 200


def test_the_stages_around_a_gpu_leave_out_the_same_rows(dual_model):
    classifier = Classifier.load(dual_model, engine="torch")
    classifier.marks_unreadable = True
    texts = [GERMAN[0], *MARKED_UP, "<img src=a.png>", "goal"]
    encoded = classifier.encode_catalog(LABELS)
    network = classifier.engine
    expected = classifier.predict(texts, encoded)
    classifier.engine = recorder = RecordingEngine(48, classifier.output_shape(encoded))
    classifier.predict(texts, encoded)
    classifier.engine = ReplayingEngine(48, map(network.run_batches, recorder.batches))
    replayed = classifier.predict(texts, encoded)
    assert [row["status"] for row in replayed] == ["unreadable", "ok", "ok", "empty", "ok"]
    assert [row["score"] for row in replayed] == pytest.approx([row["score"] for row in expected], abs=1e-5)


def test_training_reads_what_scoring_reads(tmp_path, dual_model):
    rows = toy_rows(6)
    marked_up = rows | {"text": [f"<p class=rocket>{text}</p>" for text in rows["text"]]}

    def train(data, name, **options):
        result = pipeline.finetune(data, LABELS, tmp_path / name, model=dual_model, epochs=1, **options)
        return result.trained, (tmp_path / name / "labels.safetensors").read_bytes()

    _, plain = train(rows, "plain")
    assert train(marked_up, "seen") == (True, plain)
    _, raw = train(marked_up, "raw", raw_text=True)
    assert raw != plain
    assert train(marked_up, "raw") == (False, raw)
