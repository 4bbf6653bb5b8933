"""Labels for each row: only their pairs are computed, and the scores are those of a full run."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.inputs.candidates import CandidateColumn
from pipeline.inputs.reader import read_batches
from tars_model import Catalog, Classifier, InputError
from tests.inputs import inputs_in
from tests.tiny import LABELS, toy_rows, write_parquet

LISTS = [["food", "sport"], [], ["space"], None, ["space", "food", "space"], LABELS]
ROWS = toy_rows(len(LISTS)) | {"allowed": LISTS}
IS_WANTED = np.array([[label in (ids or []) for label in LABELS] for ids in LISTS])


def check(rows, model):
    full = np.asarray(Classifier.load(model).score(ROWS["text"], LABELS))
    for row, ids, scores in zip(rows, LISTS, full, strict=True):
        expected = {id_: scores[LABELS.index(id_)] for id_ in ids or []}
        assert {score["label"]: score["score"] for score in row["scores"]} == pytest.approx(expected, abs=1e-5)
        assert list(row["labels"]) == sorted(expected, key=expected.get)[-1:]
        assert row["status"] == "ok"


@pytest.mark.parametrize("kind", ["nli_model", "dual_model"])
def test_a_classifier_and_a_table_get_the_scores_of_a_full_run(request, kind):
    model = request.getfixturevalue(kind)
    classifier = Classifier.load(model)
    classifier.chunk_rows = 4
    scores = classifier.score(ROWS["text"], LABELS, candidates=LISTS)
    assert scores.computed == 8
    assert np.isfinite(np.asarray(scores)).tolist() == IS_WANTED.tolist()
    check(classifier.predict(ROWS["text"], LABELS, candidates=LISTS), model)
    check(pipeline.tag(pd.DataFrame(ROWS), LABELS, model=model, candidates_column="allowed").to_dict("records"), model)
    lone = classifier.predict(ROWS["text"][:2], LABELS, candidates=pa.array(["food", None]))
    assert [row["label"] for row in lone] == ["food", None]
    with pytest.raises(InputError, match="6 texts and 5 lists"):
        classifier.score(ROWS["text"], LABELS, candidates=LISTS[:5])


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.jsonl"])
def test_the_lists_are_read_from_any_format(tmp_path, name):
    frame = pa.table(ROWS).to_pandas()
    writers = {"a.parquet": frame.to_parquet, "a.csv": frame.to_csv}
    writers.get(name, lambda path: frame.to_json(path, orient="records", lines=True))(tmp_path / name)
    [file] = inputs_in(tmp_path / name, columns=("text", "allowed"))
    [(_, table)] = read_batches(file, ["allowed"])
    found = CandidateColumn("allowed", Catalog(LABELS)).id_lists(file, table).to_pylist()
    assert [set(ids) for ids in found] == [set(ids or []) for ids in LISTS]


def test_a_run_computes_only_those_pairs_and_a_full_run_the_rest(tmp_path, nli_model):
    corpus = write_parquet(tmp_path / "a.parquet", ROWS)

    def score(output, **options):
        return pipeline.score(corpus, LABELS, tmp_path / output, model=nli_model, track=False, **options)

    result = score("some", candidates_column="allowed")
    assert result.pairs == 8
    assert result.unlabelled == 2
    check(pq.read_table(tmp_path / "some").to_pylist(), nli_model)
    assert score("all", reuse=tmp_path / "some").pairs == 18 - 8
    assert score("pairs", candidates_column="allowed", layout="pairs", reuse=tmp_path / "all").pairs == 0
    assert pq.read_table(tmp_path / "pairs").num_rows == 8 + 2


def test_an_unknown_id_is_reported_with_its_row(tmp_path, nli_model):
    corpus = write_parquet(tmp_path / "a.parquet", ROWS | {"allowed": [*LISTS[:4], ["food", "fod"], []]})
    with pytest.raises(InputError, match=r"'allowed' of .*a.parquet, row 4 .*'fod' is not an id"):
        pipeline.score(corpus, LABELS, tmp_path / "out", model=nli_model, candidates_column="allowed", track=False)


@pytest.mark.slow
def test_workers_read_the_candidates_too(cluster, tmp_path, nli_model):
    corpus = write_parquet(tmp_path / "a.parquet", ROWS)
    pipeline.score(corpus, LABELS, tmp_path / "out", model=nli_model, candidates_column="allowed", track=False)
    check(pq.read_table(tmp_path / "out").to_pylist(), nli_model)
