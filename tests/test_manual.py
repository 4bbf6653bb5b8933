"""Runs the `sh` and `python` blocks of the README and the manual, with tiny models as the Hub's default ones."""

import contextlib
import io
import os
import re
import shutil
import subprocess
import sys

import huggingface_hub.constants
import pytest

from benchmarks.random_models import save_random_dual, save_random_model
from benchmarks.services import printed_by_tars
from tars_model.checkpoints.checkpoint import DEFAULT_DUAL_MODEL, DEFAULT_PAIR_MODEL
from tests.services import BIN, CHECKOUT, LOOPBACK, addresses_in, traced
from tests.tiny import SHAPE

# A block of code, and the output that the page shows right below it.
BLOCK = re.compile(r"```(sh|python)\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
README = CHECKOUT / "README.md"
PAGES = [page for page in sorted(CHECKOUT.glob("docs/*.md")) if BLOCK.search(page.read_text())]
# This page starts a Ray of its own, which needs a process of its own.
PYTHON_PAGE = CHECKOUT / "docs/python.md"
# The shell hands each `tars` command to the test, and waits for its exit code.
RELAY = 'tars() { printf "%s\\0" "$@"; echo; read -r code; return "$code"; }\n'


@pytest.fixture(scope="module")
def hub_cache(tmp_path_factory):
    cache, commit = tmp_path_factory.mktemp("hub"), "0" * 40
    examples = " ".join(file.read_text().lower() for file in sorted(CHECKOUT.glob("examples/*.csv")))
    words = sorted(set(re.findall("[a-z]+", examples)))
    for name in (DEFAULT_PAIR_MODEL, DEFAULT_DUAL_MODEL):
        repository = cache / f"models--{name.replace('/', '--')}"
        (repository / "refs").mkdir(parents=True)
        (repository / "refs/main").write_text(commit)
        folder = repository / "snapshots" / commit
        if name == DEFAULT_PAIR_MODEL:
            save_random_model(folder, "bert", words, max_length=128, **SHAPE)
        else:
            save_random_dual(folder, words, max_length=48, **SHAPE | {"initializer_range": 0.1})
    return cache


@pytest.fixture
def checkout(tmp_path, monkeypatch, hub_cache):
    shutil.copytree(CHECKOUT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_CACHE", str(hub_cache))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(hub_cache))
    return tmp_path


def printed_by_shell(code):
    printed = ""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["sh", "-ec", RELAY + code], **pipes) as shell:
        for line in shell.stdout:
            exit_code, output = printed_by_tars(*line.split("\0")[:-1])
            printed += output
            print(exit_code, file=shell.stdin, flush=True)
    assert shell.returncode == 0, code + printed
    return printed


def printed_by_python(code):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, {})
    return printed.getvalue()


def words_in(text):
    """The words that do not depend on which labels a tiny model happens to choose."""
    return set(re.findall("[A-Za-z_]{4,}", text)) - {"account", "billing", "defect", "delivery", "orders"}


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], page.name


@pytest.mark.parametrize("page", [page for page in PAGES if page != PYTHON_PAGE], ids=lambda page: page.name)
def test_the_examples_run_and_print_the_words_that_the_page_shows(page, checkout):
    for language, code, shown in BLOCK.findall(page.read_text()):
        printed = printed_by_shell(code) if language == "sh" else printed_by_python(code)
        exported = " ".join(file.read_text() for file in checkout.glob("out/*.csv"))
        assert words_in(shown) <= words_in(printed + exported), code


@pytest.mark.parametrize(
    "page",
    [README, PYTHON_PAGE, *(pytest.param(page, marks=pytest.mark.slow) for page in PAGES if page != PYTHON_PAGE)],
    ids=lambda page: page.name,
)
def test_the_examples_run_in_a_new_process_and_stay_on_this_machine(page, checkout):
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    # What the product must switch off by itself.
    environment = {name: value for name, value in environment.items() if "TELEMETRY" not in name}
    tracer = traced(checkout / "trace") if shutil.which("strace") else []
    for language, code, _ in BLOCK.findall(page.read_text()):
        runner = ["sh", "-ec"] if language == "sh" else [sys.executable, "-c"]
        finished = subprocess.run([*tracer, *runner, code], env=environment, capture_output=True, text=True)
        assert finished.returncode == 0, code + finished.stderr
        assert not tracer or addresses_in(checkout / "trace") <= LOOPBACK, code
