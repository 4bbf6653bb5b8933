import os
from pathlib import Path

import pytest

from benchmarks.stores import s3_server
from pipeline.models.copies import files_in
from pipeline.models.folder import ModelFolder
from pipeline.storage.path import StoragePath
from tars_model import InputError


def test_a_mount_point_is_refused_before_training():
    with pytest.raises(InputError, match="/proc is a mount point"):
        ModelFolder(StoragePath.of("/proc")).check_writable(overwrite=True)


def make_files(folder, *names):
    for name in names:
        (folder / name).parent.make()
        (folder / name).write(folder.name.encode())
    return Path(folder.path)


@pytest.fixture(scope="module")
def store():
    with s3_server() as server:
        yield server


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    return StoragePath.of(tmp_path if request.param == "disk" else request.getfixturevalue("store").uri(tmp_path.name))


@pytest.fixture
def old(tmp_path):
    return make_files(StoragePath.of(tmp_path / "old"), "tars.json", "head.safetensors", "catalogs/mood.json")


@pytest.fixture
def new(tmp_path):
    return make_files(StoragePath.of(tmp_path / "new"), "tars.json", "model.safetensors")


def test_replacing_a_model_deletes_only_its_own_files(place, old, new):
    folder = ModelFolder(place / "model")
    folder.install(old, {})
    make_files(folder.path, "notes.txt", "catalogs/mine.csv")
    make_files(place, ".model.old/backup.txt")
    with folder.exclusive():
        folder.install(new, {})
    assert set(files_in(folder.path)) == {*os.listdir(new), "training.json", "notes.txt", "catalogs/mine.csv"}
    assert (place / ".model.old/backup.txt").exists()


def test_a_model_without_a_record_loses_only_the_usual_weights(place, new):
    make_files(place / "model", "tars.json", "head.safetensors", "mine.safetensors")
    ModelFolder(place / "model").install(new, {})
    assert set(files_in(place / "model")) == {*os.listdir(new), "training.json", "mine.safetensors"}


def test_a_users_file_is_not_replaced_by_one_of_the_new_models(place, old, new):
    folder = ModelFolder(place / "model")
    folder.install(old, {})
    (folder.path / "model.safetensors").write(b"mine")
    with pytest.raises(InputError, match=r"did not write .*model\.safetensors"):
        folder.install(new, {})
    assert (folder.path / "model.safetensors").read() == b"mine"


def test_a_folder_that_only_has_our_names_is_refused_and_untouched(place):
    make_files(place / "data", "tars.json", "_incoming/tickets.csv")
    folder = ModelFolder(place / "data")
    with folder.exclusive(), pytest.raises(InputError, match="not a model that tars wrote"):
        folder.check_writable(overwrite=True)
    assert (place / "data/_incoming/tickets.csv").exists()


def test_a_model_survives_a_kill_between_renames(tmp_path, old):
    folder = ModelFolder(StoragePath.of(tmp_path / "model"))
    folder.install(old, {"which": "old"})
    (tmp_path / "model").rename(tmp_path / ".model.tars-old")
    with folder.exclusive():
        assert folder.record()["which"] == "old"
