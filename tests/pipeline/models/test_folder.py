import pytest

from pipeline.models.folder import ModelFolder
from pipeline.storage.path import StoragePath
from tars_model import InputError


def test_a_mount_point_is_refused_before_training():
    with pytest.raises(InputError, match="/proc is a mount point"):
        ModelFolder(StoragePath.of("/proc")).check_writable(overwrite=True)


def test_replacing_a_model_keeps_other_files_and_survives_a_kill_between_renames(tmp_path):
    folder = ModelFolder(StoragePath.of(path := tmp_path / "model"))
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.safetensors").touch()
    folder.install(tmp_path / "old", {"which": "old"})
    (path / "notes.txt").write_text("mine")
    path.rename(tmp_path / ".model.old")
    with folder.exclusive():
        assert folder.record()["which"] == "old"
        folder.install(tmp_path / "new", {})
    assert sorted(entry.name for entry in path.iterdir()) == ["new.safetensors", "notes.txt", "training.json"]
    with pytest.raises(InputError, match="not a model that tars wrote"):
        ModelFolder(StoragePath.of(tmp_path)).check_writable(overwrite=True)
