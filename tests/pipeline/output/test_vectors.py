import logging

import pyarrow.parquet as pq
import pytest

import pipeline
from tars_model import InputError
from tars_model.classifiers.dual import DualClassifier
from tests.tiny import LABELS, WORDS, assert_same_rows, predicted, tiny_dual, toy_rows, write_parquet

ROWS = toy_rows(60)
ROWS["text"][3:5] = [None, "goal " * 100]


@pytest.fixture
def embedded(monkeypatch):
    """How many texts each call of the real encoder has read."""
    counts = []
    embed = DualClassifier._embed
    monkeypatch.setattr(
        DualClassifier, "_embed", lambda self, tokens: counts.append(len(tokens)) or embed(self, tokens)
    )
    return counts


@pytest.fixture
def score(tmp_path, dual_model, embedded):
    write_parquet(tmp_path / "a.parquet", ROWS)

    def run(labels=LABELS, **options):
        """The output, and how many texts were embedded for it."""
        embedded.clear()
        usual = {"model": dual_model, "vectors": tmp_path / "vectors", "overwrite": True, "track": False}
        pipeline.score(tmp_path / "a.parquet", labels, tmp_path / "out", **usual | options)
        return pq.read_table(tmp_path / "out"), sum(embedded)

    return run


def test_a_new_catalog_and_a_shortlist_need_no_encoder(score, dual_model, nli_model):
    assert score(limit=20)[1] == 19
    assert score()[1] == 40
    table, embedded = score(WORDS, multi_label=True)
    assert embedded == 0
    assert_same_rows(table, predicted(dual_model, ROWS, WORDS, multi_label=True))
    shortlisting = {"model": nli_model, "shortlist": 3, "shortlist_model": dual_model}
    table, embedded = score(WORDS, **shortlisting)
    assert embedded == 0
    assert_same_rows(table, score(WORDS, vectors=None, **shortlisting)[0])


def test_stale_and_damaged_vectors_are_never_used(score, tmp_path, dual_model):
    score()
    file = min((tmp_path / "vectors").rglob("*.parquet"))
    rows = pq.read_metadata(file).num_rows
    file.write_bytes(file.read_bytes()[:100])
    table, embedded = score()
    assert rows - 1 <= embedded <= rows
    assert_same_rows(table, predicted(dual_model, ROWS, LABELS))
    other = tiny_dual(tmp_path / "other", initializer_range=0.2)
    for change in [{"model": other}, {"max_length": 16}, {"text_prompt": "query "}, {"text_column": ["text", "label"]}]:
        assert_same_rows(score(**change)[0], score(vectors=None, **change)[0])
    write_parquet(tmp_path / "a.parquet", changed := toy_rows(60, seed=1))
    assert_same_rows(score()[0], predicted(dual_model, changed, LABELS))


def test_a_vector_serves_only_a_text_that_is_read_the_same(score, tmp_path):
    write_parquet(tmp_path / "a.parquet", {"text": ["goal match", "<p class=rocket>soup</p>"]})
    assert score(raw_text=True)[1] == 2
    table, embedded = score()
    assert embedded == 1
    assert_same_rows(table, score(vectors=None)[0])
    assert_same_rows(score(raw_text=True)[0], score(raw_text=True, vectors=None)[0])


def test_adapting_reads_them_and_so_does_its_model(score, tmp_path, dual_model, caplog):
    score()
    caplog.set_level(logging.INFO, "tars")
    options = {"teacher": "none", "student": dual_model, "vectors": tmp_path / "vectors", "storage": tmp_path / "kept"}
    pipeline.adapt(tmp_path / "a.parquet", LABELS, tmp_path / "model", dtype="float32", **options)
    assert "Found the vectors of 59 texts" in caplog.text
    assert not list(tmp_path.glob("kept/**/*.parquet"))  # vectors that it had to make would be there
    table, embedded = score(model=tmp_path / "model")
    assert embedded == 0
    assert_same_rows(table, predicted(tmp_path / "model", ROWS, LABELS))


def test_a_pair_model_has_none(score, nli_model):
    with pytest.raises(InputError, match="no vector for a text"):
        score(model=nli_model)
