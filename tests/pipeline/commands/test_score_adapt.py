"""`tars score --adapt` over several nights: when it learns, what it keeps, and what it deletes or sends."""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.commands.adapt import scoring
from pipeline.commands.adapt.growth import CorpusProfile, doublings, is_unlike
from pipeline.commands.adapt.kept_model import model_name
from pipeline.settings.training import AdaptSettings
from tars_model import InputError
from tests.adapting import NAMED, ROWS, UNSEEN, files_that_quote
from tests.tars_model.adapt.arrays import clusters
from tests.tiny import LABELS, TOPICS, toy_rows, write_parquet


@pytest.fixture
def score(tmp_path, clustering_encoder):
    def run(labels=NAMED, output="out", inputs=tmp_path / "corpus", **options):
        usual = {"model": "none", "encoder": clustering_encoder, "adapt": True, "track": False, "dtype": "float32"}
        return pipeline.score(inputs, labels, tmp_path / output, keep="label", **usual | options)

    return run


def share_right(output):
    rows = pq.read_table(output)
    return np.mean(rows["label"].to_numpy() == rows["input_label"].to_numpy())


def test_it_learns_once_follows_a_changed_catalog_and_deletes_only_its_own_files(score, tmp_path):
    write_parquet(tmp_path / "corpus/a.parquet", ROWS)
    estimate = score(dry_run=True)
    assert 0 < estimate.learning_seconds < estimate.expected_seconds
    assert not (tmp_path / "out").exists()
    first = score()
    [model] = (tmp_path / "out/_models").iterdir()
    assert first.adapted.output == first.model["name"] == str(model)
    assert share_right(tmp_path / "out") > 0.9

    write_parquet(tmp_path / "corpus/b.parquet", UNSEEN)
    output = shutil.move(tmp_path / "out", tmp_path / "moved")
    theirs = ["_models/my-bert/weights.bin", "_models/a.txt", "_learning/vectors/a.npy"]
    left_by_a_kill = f"_learning/{model.name}-01234567/train/shard.parquet"
    for name in [*theirs, left_by_a_kill]:
        (output / name).parent.mkdir(parents=True, exist_ok=True)
        (output / name).write_text(name)
    second = score(output="moved")
    assert second.scored == 90
    assert second.adapted is None
    assert not (output / left_by_a_kill).exists()

    described = [{"id": topic, "name": NAMED[topic], "description": words[0]} for topic, words in TOPICS.items()]
    with pytest.raises(InputError, match="--on-change rescore"):
        score(described, "moved")
    assert score(described, "moved", on_change="rescore").scored == 690
    assert [(output / name).read_text() for name in theirs] == theirs
    assert not (output / "_models" / model.name).exists()

    [with_notes] = output.glob("_models/*/training.json")
    with_notes.with_name("notes.txt").write_text("mine")
    assert score(NAMED, "moved", on_change="rescore").scored == 690
    assert with_notes.with_name("notes.txt").read_text() == "mine"


def test_a_corpus_that_outgrows_a_short_sample_is_learnt_again_even_through_a_stop(score, tmp_path, monkeypatch):
    first_night = {name: values[:36:3] for name, values in ROWS.items()}
    write_parquet(tmp_path / "corpus/a.parquet", first_night)
    first = score()
    write_parquet(tmp_path / "corpus/b.parquet", toy_rows(11, seed=1))
    assert score().adapted is None

    [record] = tmp_path.glob("out/_models/*/training.json")
    learnt = record.read_text()
    wrong = write_parquet(tmp_path / "other/x.parquet", toy_rows(90, seed=9))
    with pytest.raises(InputError, match="input files that are missing"):
        score(inputs=wrong)
    with pytest.raises(InputError, match="--layout was"):
        score(relearn=True, layout="wide")
    assert record.read_text() == learnt

    write_parquet(tmp_path / "corpus/c.parquet", toy_rows(300, seed=2))
    with monkeypatch.context() as patch:
        patch.setattr(scoring, "run_scoring", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            score()
    with pytest.raises(InputError, match="--layout was"):
        score(layout="wide")
    resumed = score()
    assert resumed.adapted is None
    assert resumed.warnings == ["An earlier run learnt a new model. This run scores every document with it."]
    assert resumed.scored == 323
    assert resumed.model["fingerprint"] != first.model["fingerprint"]
    assert share_right(tmp_path / "out") > 0.9

    write_parquet(tmp_path / "corpus/d.parquet", toy_rows(330, seed=4))
    assert "grown from 323 to 653 documents" in score().warnings[0]
    write_parquet(tmp_path / "corpus/e.parquet", UNSEEN)
    assert score(relearn=True).scored == 743


def test_the_teacher_scores_a_tiny_corpus_and_a_later_run_learns_once_it_has_grown(
    score, tmp_path, toy_teacher, monkeypatch, clustering_encoder
):
    monkeypatch.setattr("pipeline.commands.adapt.defaults.DEFAULT_DUAL_MODEL", str(clustering_encoder))
    options = {"labels": LABELS, "model": toy_teacher, "encoder": None}
    write_parquet(tmp_path / "corpus/a.parquet", toy_rows(12, seed=1))
    first = score(**options)
    assert (first.adapted, first.model["kind"], first.scored) == (None, "pair", 12)
    write_parquet(tmp_path / "corpus/b.parquet", toy_rows(12, seed=2))
    assert score(**options).scored == 12
    with pytest.raises(InputError, match="--on-change rescore"):
        score(**options | {"labels": LABELS[:2]})
    write_parquet(tmp_path / "corpus/c.parquet", ROWS)
    grown = score(**options)
    assert (grown.model["kind"], grown.scored) == ("dual", 624)
    assert not (tmp_path / "out/_models/waiting.json").exists()


@pytest.mark.parametrize(("new_topic", "learns_again"), [("sport", False), ("food", True)])
def test_a_full_sample_is_learnt_again_only_for_unlike_texts(score, tmp_path, new_topic, learns_again):
    def write(name, topic, seed):
        generator = np.random.default_rng(seed)
        texts = [" ".join(words) for words in generator.choice(TOPICS[topic], (4300, 7))]
        write_parquet(tmp_path / f"corpus/{name}.parquet", {"text": texts, "label": [topic] * len(texts)})

    write("a", "sport", 0)
    score()
    write("b", new_topic, 1)
    second = score()
    assert bool(second.adapted) == learns_again
    assert second.scored == (8600 if learns_again else 4300)


def test_samples_of_one_corpus_are_alike_and_growth_is_counted_in_doublings():
    texts, _, true = clusters([2000, 2000])
    mixed = np.random.default_rng(0).permutation(texts)
    profile = CorpusProfile(100, True, mixed[:1000].mean(0).tolist())
    assert not is_unlike(mixed[1000:2000].mean(0), profile)
    assert is_unlike(texts[true == 0].mean(0), profile)
    assert [doublings(documents, profile) for documents in (50, 199, 200, 399, 400)] == [0, 0, 1, 1, 2]


def test_by_default_no_text_reaches_mlflow_and_a_store_that_is_down_is_a_warning(
    score, tmp_path, toy_teacher, monkeypatch
):
    write_parquet(tmp_path / "corpus/a.parquet", ROWS)
    home = tmp_path / "mlflow"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "quiet")
    monkeypatch.setenv("TARS_MLFLOW_ARTIFACTS", str(home))
    assert score(model=toy_teacher, track=True).adapted.run_id
    assert list(home.rglob("MLmodel"))
    assert files_that_quote(ROWS["text"], home, tmp_path / "out") == []
    assert not (tmp_path / "out/_learning").exists()

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:9")
    result = score(output="other", track=True)
    assert result.documents == 600
    assert any("not logged to MLflow" in warning for warning in result.warnings)


def test_the_kept_model_is_named_after_content_and_not_after_paths_or_defaults(tmp_path, dual_model, nli_model):
    def name(**options):
        return model_name(AdaptSettings.gather(inputs="corpus", labels="a,b", output="out", **options), [])

    copy = shutil.copytree(dual_model, tmp_path / "copy")
    assert name(teacher=dual_model) == name(teacher=copy) != name()
    assert name(shortlist_model=AdaptSettings.model_fields["shortlist_model"].default, dtype="int8") == name()
    before = name(teacher=copy)
    shutil.rmtree(copy)
    shutil.copytree(nli_model, copy)
    assert name(teacher=copy) != before
