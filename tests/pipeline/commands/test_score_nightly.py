"""The same command, night after night, while files, catalogs and models change."""

import json
import random
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline.output.folder import OutputFolder
from pipeline.output.staging import Staging
from pipeline.runners.scoring.work import WorkDone
from pipeline.storage.path import StoragePath
from tars_model import InputError, TarsError
from tars_model.checkpoints.checkpoint import Checkpoint
from tests.tiny import LABELS, WORDS, assert_same_rows, predicted, tiny_model, toy_rows, write_parquet

ROWS = toy_rows(120) | {"id": list(range(120))}


def some(start, stop):
    return {name: ROWS[name][start:stop] for name in ("id", "text")}


@pytest.fixture(scope="module")
def first_night(tmp_path_factory, nli_model):
    folder = tmp_path_factory.mktemp("night")
    write_parquet(folder / "corpus/a.parquet", some(0, 40))
    write_parquet(folder / "corpus/b.parquet", some(40, 80))
    pipeline.score(folder / "corpus", LABELS, folder / "out", model=nli_model, track=False)
    return folder


@pytest.fixture
def tonight(first_night, tmp_path, nli_model):
    shutil.copytree(first_night, tmp_path, dirs_exist_ok=True, copy_function=shutil.copy)
    manifest = tmp_path / "out/_manifest.json"
    manifest.write_text(manifest.read_text().replace(str(first_night), str(tmp_path)))
    usual = {"labels": LABELS, "output": tmp_path / "out", "model": nli_model, "track": False, "runner": "local"}
    return lambda **changes: pipeline.score(tmp_path / "corpus", **usual | changes)


@pytest.fixture
def corpus(tonight, tmp_path):
    return tmp_path / "corpus"


def output(tmp_path, name="out"):
    return pq.read_table(tmp_path / name).sort_by("id")


def test_new_and_replaced_files_are_scored_and_renamed_ones_are_not(tonight, corpus, tmp_path, nli_model):
    (corpus / "old").mkdir()
    (corpus / "a.parquet").rename(corpus / "old/first.parquet")
    write_parquet(corpus / "b.parquet", some(40, 60))
    (corpus / "c.jsonl").write_text("\n".join(map(json.dumps, pa.table(some(60, 120)).to_pylist())))
    result = tonight()
    assert result.scored == 80
    assert result.documents == 120
    assert sum(result.labels.values()) == 120
    assert result.missing_files == []
    assert_same_rows(output(tmp_path), predicted(nli_model, ROWS, LABELS))
    assert tonight().scored == 0


def test_a_known_file_and_its_parts_are_not_even_opened(tonight, corpus, tmp_path):
    (corpus / "b.parquet").unlink()
    tonight(prune=True)
    for file in [corpus / "a.parquet", *(tmp_path / "out").glob("part-*")]:
        shutil.copystat(file, stamp := write_parquet(tmp_path / "stamp", {"x": []}))
        file.write_bytes(bytes(file.stat().st_size))
        shutil.copystat(stamp, file)
    assert (tonight().scored, tonight().documents) == (0, 40)


def test_rows_of_a_vanished_file_are_kept_and_reported_until_pruned(tonight, corpus, tmp_path, caplog):
    (corpus / "a.parquet").unlink()
    result = tonight()
    assert result.documents == 80
    assert result.missing_files == ["a.parquet"]
    assert "'a.parquet'" in caplog.text
    with pytest.raises(InputError, match=r"cannot be brought up to date: 'a\.parquet'"):
        tonight(threshold=0.5, on_change="rescore")
    result = tonight(prune=True)
    assert result.scored == 0
    assert result.documents == 40
    assert output(tmp_path)["id"].to_pylist() == list(range(40, 80))
    assert (tmp_path / "out/_SUCCESS").exists()


@pytest.mark.parametrize("merged", ["all.parquet", "a.parquet"])
def test_a_compaction_is_refused_until_the_user_says_what_is_meant(tonight, corpus, tmp_path, merged):
    shutil.rmtree(corpus)
    write_parquet(corpus / merged, some(0, 80))
    with pytest.raises(InputError, match=r"double the rows.*--prune.*--keep-missing"):
        tonight()
    assert (tmp_path / "out/_SUCCESS").exists()
    assert tonight(prune=True, dry_run=True).documents == 80


def test_kept_rows_stay_through_new_files_and_a_new_catalog(tonight, corpus, tmp_path):
    (corpus / "a.parquet").unlink()
    write_parquet(corpus / "c.parquet", some(80, 120))
    change = {"labels": [*LABELS, "new"], "on_change": "rescore"}
    result = tonight(keep_missing=True, **change)
    assert result.pairs == 40 + 40 * 4
    assert result.outdated == 40
    assert output(tmp_path)["id"].to_pylist() == ROWS["id"]
    result = tonight(**change)
    assert (result.scored, result.outdated, result.documents) == (0, 40, 120)


def test_reuse_computes_one_pair_for_an_added_label_and_leaves_the_old_output_alone(
    tonight, corpus, tmp_path, nli_model
):
    before, labels = output(tmp_path), [*LABELS, "new"]
    write_parquet(corpus / "0.parquet", some(80, 120))
    result = tonight(labels=labels, output=tmp_path / "new", reuse=tmp_path / "out")
    assert result.pairs == 80 + 40 * 4
    assert output(tmp_path) == before
    assert_same_rows(output(tmp_path, "new"), predicted(nli_model, ROWS, labels))
    with pytest.raises(InputError, match="cannot be reused: --long-text was"):
        tonight(output=tmp_path / "other", reuse=tmp_path / "out", long_text="windows")
    with pytest.raises(InputError, match="is not an output of tars"):
        tonight(output=tmp_path / "other", reuse=tmp_path / "nothing")
    assert not (tmp_path / "other").exists()


def stopped_midway(run, monkeypatch):
    """As Ctrl-C would, when the first part is reported."""

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(WorkDone, "add", interrupt)
        run()


def test_rescoring_in_place_always_holds_each_row_once_and_survives_a_second_edit(
    tonight, tmp_path, nli_model, monkeypatch
):
    stopped_midway(lambda: tonight(labels=[*LABELS, "new"], on_change="rescore"), monkeypatch)
    assert output(tmp_path)["id"].to_pylist() == list(range(80))
    assert not (tmp_path / "out/_SUCCESS").exists()
    ahead = sum(len(scores) == 4 for scores in output(tmp_path)["scores"].to_pylist())
    labels = [*LABELS, "new", "today"]
    assert ahead > 0
    assert tonight(labels=labels, on_change="rescore").pairs == 2 * 80 - ahead
    assert_same_rows(output(tmp_path), predicted(nli_model, some(0, 80), labels))


def test_an_unfinished_run_keeps_its_version_then_follows_the_alias(tonight, tmp_path, nli_model, monkeypatch):
    from pipeline.tracking.store import mlflow_client

    newer = tiny_model(tmp_path / "newer", "deberta-v2", seed=5)
    with mlflow_client() as client:
        client.create_registered_model("nightly")
        for model in (nli_model, newer):
            shutil.copytree(model, registered := tmp_path / f"registered-{model.name}")
            Checkpoint.open(registered).card.save(registered)
            client.create_model_version("nightly", registered.as_uri())
        client.set_registered_model_alias("nightly", "champion", "1")
        write_parquet(tmp_path / "corpus/c.parquet", some(80, 120))
        stopped_midway(lambda: tonight(model="models:/nightly@champion", on_change="rescore"), monkeypatch)
        client.set_registered_model_alias("nightly", "champion", "2")
    shutil.copytree(tmp_path / "out", tmp_path / "twin")

    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/corpus/a.parquet")
        assert tonight(model="models:/nightly@champion", on_change="rescore").model["version"] == 1
    assert_same_rows(output(tmp_path), predicted(nli_model, ROWS, LABELS))
    with pytest.raises(InputError, match=r"\(version 1\) and is now .* \(version 2\)"):
        tonight(model="models:/nightly@champion")
    assert (
        tonight(model="models:/nightly@champion", output=tmp_path / "twin", on_change="rescore").model["version"] == 2
    )
    assert_same_rows(output(tmp_path, "twin"), predicted(newer, ROWS, LABELS))


def test_corrupt_files_are_named_after_the_others_are_finished(tonight, corpus, tmp_path):
    write_parquet(corpus / "c.parquet", some(80, 120))
    (corpus / "cut.parquet").write_bytes((corpus / "a.parquet").read_bytes()[:200])
    pages = write_parquet(corpus / "pages.parquet", toy_rows(600) | {"id": range(200, 800)}, row_group_size=300)
    with pages.open("r+b") as file:
        file.seek(pq.read_metadata(pages).row_group(1).column(1).dictionary_page_offset)
        file.write(b"\xff" * 200)
    with pytest.raises(
        TarsError, match=r"cut\.parquet is not a readable .*pages\.parquet is not a readable"
    ) as failure:
        tonight()
    assert failure.value.exit_code == 1
    assert not (tmp_path / "out/_SUCCESS").exists()
    result = tonight(skip_bad_files=True)
    assert result.scored == 0
    assert result.documents == 120
    assert list(result.bad_files) == ["cut.parquet", "pages.parquet"]
    assert (tmp_path / "out/_SUCCESS").exists()
    assert output(tmp_path)["id"].to_pylist() == ROWS["id"]


def test_a_renamed_file_without_ids_gets_new_ones_at_no_cost(tmp_path, word_model):
    file = write_parquet(tmp_path / "corpus/a.parquet", {"text": ["goal"]})
    arguments, options = (file.parent, LABELS, tmp_path / "out"), {"model": word_model, "track": False}
    pipeline.score(*arguments, **options)
    file.rename(file.with_name("b.parquet"))
    assert pipeline.score(*arguments, **options).pairs == 0
    assert output(tmp_path)["id"].to_pylist() == ["b.parquet:0"]


@pytest.mark.parametrize("seed", range(2))
def test_any_split_of_the_rows_and_any_order_of_the_catalog_gives_the_same_results(tmp_path, word_model, seed):
    chance = random.Random(seed)
    cuts = [0, *sorted(chance.choices(range(120), k=5)), 120]
    for number in range(6):
        rows, name = some(cuts[number], cuts[number + 1]), chance.random()
        write_parquet(tmp_path / f"corpus/{name}.parquet", rows, row_group_size=chance.randint(1, 30))
    pipeline.score(
        tmp_path / "corpus", chance.sample(WORDS, len(WORDS)), tmp_path / "out", model=word_model, top_k=2, track=False
    )
    assert_same_rows(output(tmp_path), predicted(word_model, ROWS, WORDS, top_k=2))


def test_what_is_left_of_an_earlier_run_can_commit_nothing(tmp_path):
    staging = Staging.open(folder := StoragePath.of(tmp_path))
    OutputFolder(folder).fence()
    with pytest.raises(TarsError, match="another run has taken it over"):
        staging.commit("part", b"late")
    assert list(tmp_path.iterdir()) == []
