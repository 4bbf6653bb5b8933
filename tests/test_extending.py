"""A source and a kind of model, added to a copy of the code as docs/architecture.md says: a file and a line each."""

import json
import os
import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from safetensors.numpy import save_file

from tests.services import CHECKOUT

# The table that gets a line, how it begins, and that line.
ADDITIONS = {
    "toy_source.py": ("pipeline/inputs/sources.py", "SOURCES = [\n", '"pipeline.inputs.toy_source:ToySource",\n'),
    "toy_kind.py": (
        "tars_model/classifiers/kinds.py",
        "KINDS = {\n",
        '"toy": "tars_model.classifiers.toy_kind:ToyClassifier",\n',
    ),
}


@pytest.fixture
def extended_tars(tmp_path):
    for package in ("pipeline", "tars_model"):
        shutil.copytree(CHECKOUT / package, tmp_path / package)
    for name, (path, start, line) in ADDITIONS.items():
        table = tmp_path / path
        shutil.copy(CHECKOUT / "tests/toys" / name, table.parent)
        table.write_text(table.read_text().replace(start, start + line))
    (tmp_path / "model").mkdir()
    (tmp_path / "model/tars.json").write_text('{"format_version": 1, "kind": "toy"}')
    save_file({}, tmp_path / "model/model.safetensors")

    def run(*arguments):
        command = [sys.executable, "-m", "pipeline", *arguments, "--labels", "sport,food", "--model", "model", "--json"]
        return json.loads(
            subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)})
        )

    return run


def test_the_toy_kind_scores_the_toy_source_on_ray_and_resumes(tmp_path, extended_tars):
    assert [extended_tars("score", "toy:3", "--output", "out", "--no-track")["scored"] for _ in range(2)] == [3, 0]
    assert pq.read_table(tmp_path / "out", columns=["id", "label", "score"]).to_pydict() == {
        "id": ["toy-0", "toy-1", "toy-2"],
        "label": ["sport", "food", "sport"],
        "score": pytest.approx([0.9] * 3),
    }


def test_the_toy_source_gives_labelled_rows_too(extended_tars):
    result = extended_tars("evaluate", "toy:6")
    assert result["documents"] == 6
    assert result["accuracy"] == 1
