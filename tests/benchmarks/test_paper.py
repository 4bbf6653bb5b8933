import shutil
from dataclasses import replace

import datasets
import numpy as np
import pyarrow as pa
import pytest

from benchmarks.paper import corpora, tables
from benchmarks.paper.experiments import History, Stage
from benchmarks.paper.learning import Job, _hyperparameters, choose_rows
from benchmarks.paper.protocols import FULL, SMALL
from benchmarks.paper.runner import Study
from pipeline.tracking.store import mlflow_client
from tars_model import InputError
from tars_model.checkpoints.checkpoint import Checkpoint
from tests.tiny import toy_rows, write_parquet


@pytest.mark.slow
def test_a_study_learns_keeps_its_results_and_carries_on(tmp_path, encoder, capsys):
    for name in ("trec6", "trec50"):
        for seed, split in enumerate(["train", "test"]):
            write_parquet(tmp_path / name / f"{split}.parquet", toy_rows(90, seed))
        (tmp_path / name / "labels.csv").write_text("id\nsport\nfood\nspace\n")
    # The full protocol's way of training, with held-out rows, on a toy.
    protocol = replace(FULL, encoder=str(encoder), dual_encoder=str(encoder), shots=(0, 8), trec_seeds=1)
    study = Study(tmp_path / "work", protocol, tmp_path)
    cells = [cell for cell in study.cells if (cell.experiment, cell.source) == ("transfer", "trec6")]
    assert study.run(cells, workers=1) == 7
    assert Study(tmp_path / "work", protocol, tmp_path).run(cells) == 0
    found = tables.figures(study).query("step == 8").set_index("method")["percent"]
    assert sorted(found.index) == ["BERT", "BERT ft", "Dual", "TARS"]
    assert found.min() > 60
    tables.present(study)
    assert f"| TREC-6 → TREC-50 | {found['BERT']:.1f} (64.4) |" in capsys.readouterr().out
    with mlflow_client() as client:
        assert len(client.search_runs([client.get_experiment_by_name("tars-paper").experiment_id])) == 7

    last = cells[-1].history
    (tmp_path / f"work/results/{last.name}.json").unlink()
    shutil.rmtree(tmp_path / "work/models")
    assert study.missing(cells) == [last.parent, last]
    with pytest.raises(InputError, match="other settings"):
        Study(tmp_path / "work", SMALL, tmp_path)


def test_the_full_protocol_is_the_papers(tmp_path):
    cells = [cell for cell in Study(tmp_path, FULL, None).cells if cell.experiment == "transfer"]
    assert len(cells) == 7 * 5 * (2 * 7 + 2 * 6)
    assert History("softmax", 4, (Stage("trec50", shots=100),)) in {cell.history for cell in cells}


@pytest.mark.parametrize(("rows", "steps"), [(10, 60), (96, 120), (400, 300)])
def test_the_baseline_has_twenty_epochs_of_a_small_set_and_never_fewer_steps_than_tars(encoder, rows, steps):
    history = History("softmax", 0, (Stage("any", shots=2),))
    job = Job(history=history, tests=[], protocol=SMALL, data=None, start=None, keep=None, threads=1, bfloat16=False)
    assert _hyperparameters(job, Checkpoint.open(encoder), rows).steps == steps


def test_rows_are_trained_on_held_out_or_withheld_but_never_two_of_those():
    labels = np.arange(400) % 4 - 1
    trained, held_out = choose_rows(Stage("any", shots=5), labels, seed=0, holds_out=True)
    assert [np.bincount(labels[rows]).tolist() for rows in (trained, held_out)] == [[5, 5, 5]] * 2
    turns = [choose_rows(Stage("any", rows=100, turn=turn), labels, seed=0, holds_out=True) for turn in (0, 1)]
    assert len({*trained, *held_out}) == 30
    assert len({*turns[0][0], *turns[1][0], *turns[0][1]} - set(np.flatnonzero(labels < 0))) == 230


def test_a_dataset_in_the_hubs_form_gets_wordings(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    names = datasets.ClassLabel(names=["NaturalPlace", "Animal"])
    rows = datasets.Dataset(pa.table({"content": ["a lake", "a cat"], "label": [0, 1]})).cast_column("label", names)
    for split in ("train", "test"):
        rows.to_parquet(tmp_path / f"hub/{split}.parquet")
    corpus = corpora.from_hub(corpora.HUB["dbpedia14"]._replace(name=str(tmp_path / "hub")))
    wordings = [corpus.catalog.labels[label].name for label in corpus.test.labels]
    assert (wordings, corpus.test.texts([1])) == (["natural place", "animal"], ["a cat"])
