import os
import pickle
import zipfile

import numpy as np
import pytest
import torch

import pipeline
from tars_model import Catalog, Classifier, InputError
from tars_model.checkpoints.checkpoint import Checkpoint
from tars_model.flair.conversion import convert
from tars_model.flair.layouts import FlairModel
from tars_model.training.examples import Example, LabelSpace
from tars_model.training.learner import Learner
from tars_model.training.methods import PairTraining
from tars_model.training.pair import PairObjective
from tests.flair_files import Original, save
from tests.tiny import LABELS, tiny_model, toy_rows

TEXTS = [*toy_rows(4)["text"], "goal soup " * 100]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return Original(tiny_model(tmp_path_factory.mktemp("bert"), "bert", classes=None))


@pytest.fixture(scope="module")
def imported(original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("flair")
    return pipeline.import_flair(save(original.current(), folder / "a.pt"), folder / "model", register="from-flair")


@pytest.mark.parametrize(
    ("layout", "options"),
    [("current", {"pickle_protocol": 2}), ("old", {}), ("old", {"_use_new_zipfile_serialization": False})],
)
@pytest.mark.filterwarnings("ignore:Couldn't retrieve source code")
def test_each_layout_scores_as_flair_would(original, tmp_path, layout, options):
    convert(FlairModel.read(save(getattr(original, layout)(), tmp_path / "a.pt", **options)), tmp_path / "model")
    labels = ["sport", "new_food"]
    expected = [[original.score(text, label) for label in labels] for text in TEXTS]
    assert np.ptp(expected) > 0.05
    found = Classifier.load(tmp_path / "model", engine="torch").score(TEXTS, labels)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_tasks_become_catalogs_and_the_model_takes_the_tuned_path(imported, original):
    assert imported.tasks == {
        "topics": {"catalog": "catalogs/topics.yaml", "labels": 3, "multi_label": False},
        "../mood": {"catalog": "catalogs/mood.yaml", "labels": 2, "multi_label": True},
    }
    assert Catalog.load(f"{imported.output}/catalogs/mood.yaml").records() == [
        {"id": "very_good", "name": "very good", "threshold": 0.7},
        {"id": "=bad", "name": "=bad", "threshold": 0.7},
    ]
    assert type(Classifier.load(imported.output).engine).__name__ == "OnnxEngine"
    [row] = pipeline.predict(TEXTS[0], ["food"], model=f"models:/from-flair/{imported.version}").predictions
    assert row["score"] == pytest.approx(original.score(TEXTS[0], "food"), abs=1e-5)


def test_an_imported_model_trains_and_keeps_flairs_pairing(imported, tmp_path):
    base, rows = Checkpoint.open(imported.output), toy_rows(6)
    hyperparameters = PairTraining().choose_hyperparameters(base, 6, seed=0)
    learner = Learner(
        PairObjective, base, LabelSpace([Catalog(LABELS)], [False], "{}"), hyperparameters, torch.device("cpu")
    )
    batch = [Example(row, 0, text, [row % 3], [1.0]) for row, text in enumerate(rows["text"])]
    losses = [learner.step(batch, step) for step in range(hyperparameters.steps)]
    assert losses[-1] < losses[0] / 2
    learner.objective.save(tmp_path / "trained")
    assert {piece.segment for piece in Classifier.load(tmp_path / "trained").tokeniser.pair} == {0}


def test_the_old_layout_needs_the_right_tokenizer(original, tmp_path):
    model = FlairModel.read(save(original.old(name=str(tmp_path / "gone")), tmp_path / "a.pt"))
    with pytest.raises(InputError, match=r"tokenizer of .*a\.pt.*--tokenizer"):
        convert(model, tmp_path / "model")
    original.tokenizer.save_pretrained(tmp_path / "other")
    larger = type(original.tokenizer).from_pretrained(tmp_path / "other")
    larger.add_tokens(["unheard"])
    larger.save_pretrained(tmp_path / "other")
    with pytest.raises(InputError, match="vocabulary"):
        convert(model, tmp_path / "model", str(tmp_path / "other"))
    convert(model, tmp_path / "model", str(original.folder))
    assert Checkpoint.open(tmp_path / "model").card.taught[:3] == tuple(LABELS)


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_name_outside_the_allow_list_is_refused_and_not_run(original, tmp_path):
    trap = MakesAFolder(tmp_path / "ran")
    (tmp_path / "bare.pt").write_bytes(pickle.dumps(trap))
    with pytest.raises(InputError, match="allow-list"):
        FlairModel.read(tmp_path / "bare.pt")
    file = save(original.current() | {"model_card": trap}, tmp_path / "a.pt")
    with pytest.raises(InputError, match=r"a\.pt names posix\.mkdir"):
        pipeline.import_flair(file, tmp_path / "model")
    assert sorted(os.listdir(tmp_path)) == ["a.pt", "bare.pt"]


def test_other_files_are_refused_with_the_reason(original, tmp_path):
    whole = save(original.current(), tmp_path / "whole.pt").read_bytes()
    legacy = save(original.current(), tmp_path / "legacy.pt", _use_new_zipfile_serialization=False).read_bytes()
    at = whole.index(original.head.weight.detach().numpy().tobytes())
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("notes.txt", "hello")
    cases = [
        (whole[: len(whole) // 2], "damaged or cut short"),
        (legacy[:-50], "damaged or cut short"),
        (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], "damaged"),
        (b"", "not a Flair TARS classifier"),
        (b"<html>404</html>", "not a Flair TARS classifier"),
        ((tmp_path / "other.zip").read_bytes(), "not a Flair TARS classifier"),
        (original.model.state_dict(), "holds no Flair model"),
        (original.current() | {"__cls__": "TARSTagger"}, "holds a TARSTagger"),
        ({"state_dict": original.head.state_dict()}, "another kind of Flair model"),
        (original.current(cls_pooling="mean"), "mean pooling"),
        (original.current(layers="-1,-2"), "layers -1,-2"),
    ]
    for content, reason in cases:
        file = tmp_path / "a.pt"
        file.write_bytes(content) if isinstance(content, bytes) else save(content, file)
        with pytest.raises(InputError, match=rf"a\.pt.*{reason}"):
            FlairModel.read(file)
