"""Runs the `sh` and `python` blocks of the README and the manual, with tiny models as the Hub's default ones."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, DEFAULT_PAIR_MODEL
from tests.services import BIN, CHECKOUT, LOOPBACK, addresses_in, traced
from tests.tiny import tiny_dual, tiny_model

BLOCK = re.compile(r"```(sh|python)\n(.*?)```", re.DOTALL)
PAGES = [
    pytest.param(page, id=page.name)
    for page in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text())
]


@pytest.fixture(scope="module")
def hub_cache(tmp_path_factory):
    cache, commit = tmp_path_factory.mktemp("hub"), "0" * 40
    for name in (DEFAULT_PAIR_MODEL, DEFAULT_DUAL_MODEL):
        repository = cache / f"models--{name.replace('/', '--')}"
        (repository / "refs").mkdir(parents=True)
        (repository / "refs/main").write_text(commit)
        if name == DEFAULT_PAIR_MODEL:
            tiny_model(repository / "snapshots" / commit, "deberta-v2", max_length=128)
        else:
            tiny_dual(repository / "snapshots" / commit)
    return cache


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], page.name


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run_and_stay_on_this_machine(page, tmp_path, hub_cache):
    shutil.copytree(CHECKOUT / "examples", tmp_path / "examples")
    environment = os.environ | {"HF_HUB_CACHE": str(hub_cache), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    # What the product must switch off by itself.
    environment = {name: value for name, value in environment.items() if "TELEMETRY" not in name}
    tracer = traced(tmp_path / "trace") if shutil.which("strace") else []
    for language, code in BLOCK.findall(page.read_text()):
        runner = ["sh", "-ec"] if language == "sh" else [sys.executable, "-c"]
        finished = subprocess.run(
            [*tracer, *runner, code], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert finished.returncode == 0, code + finished.stderr
        assert not tracer or addresses_in(tmp_path / "trace") <= LOOPBACK, code
