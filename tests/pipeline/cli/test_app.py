import inspect
import json
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import pipeline
from pipeline.cli.app import app
from pipeline.settings.scoring import ScoreSettings
from tars_model import InputError
from tests.tiny import LABELS, WORDS, toy_rows, write_parquet

WITHOUT_HEAVY_IMPORTS = """
import sys
sys.modules.update(dict.fromkeys(["ray", "torch", "transformers", "mlflow"]))
from pipeline.cli.app import main
main()
"""


@pytest.fixture(autouse=True)
def _restore_logging():
    import logging

    yield
    logger = logging.getLogger("tars")
    logger.handlers, logger.propagate, logger.level = [], True, logging.NOTSET


def light_tars(*arguments, cwd=None):
    return subprocess.run(
        [sys.executable, "-c", WITHOUT_HEAVY_IMPORTS, *map(str, arguments)], capture_output=True, text=True, cwd=cwd
    )


def test_help_and_the_checks_of_input_need_neither_torch_nor_ray(tmp_path):
    assert "--text-column" in light_tars("score", "--help").stdout
    write_parquet(tmp_path / "docs.parquet", toy_rows(2))
    flags = ["--labels", "a,b", "--model", "nobody/nothing", "--output", "out"]
    assert "is not a folder here" in light_tars("score", "docs.parquet", *flags, cwd=tmp_path).stderr


@pytest.mark.parametrize("command", [command.name for command in app.registered_commands])
def test_help_starts_with_a_few_everyday_flags_and_shows_each_flag_once(command):
    shown = CliRunner().invoke(app, [command, "--help"]).stdout
    groups = [re.findall(r"^  (--[\w-]+)", group, re.MULTILINE) for group in shown.split("\n\n")]
    flags = [flag for group in groups for flag in group]
    settings = set(inspect.signature(getattr(pipeline, command.replace("-", "_"))).parameters)
    assert len(flags) == len(set(flags))
    assert {flag[2:].replace("-", "_") for flag in flags} - settings == {"json", "verbose", "help"}
    assert max(map(len, groups)) <= 10


def test_help_puts_what_a_first_run_needs_before_the_rest():
    shown = CliRunner().invoke(app, ["score", "--help"]).stdout
    places = [shown.index(text) for text in ("Everyday options:", "  --labels", "Speed and hardware:", "  --dtype")]
    assert places == sorted(places)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.parquet --labels a,b", "missing.parquet does not exist"),
        ("notes.parquet --labels a,b", "notes.parquet is not a readable Parquet file"),
        ("docs.parquet --labels labels.csv", "labels.csv does not exist"),
        (
            "docs.parquet --labels a,b --text-column body",
            "no column 'body'. Its columns are 'id', 'text', 'label', 'n'",
        ),
        ("docs.parquet --labels a,b --text-column n", "holds int64, not text"),
        ("docs.parquet --labels ,", "no labels"),
        ("docs.parquet --labels a,a", "duplicate id"),
        ("docs.parquet --labels a,b --template about", "has no {}"),
        ("docs.parquet --labels a,b --model nobody/nothing", "'nobody/nothing' is not a folder here"),
        ("docs.parquet --labels a,b --model ./nothing", "neither a folder nor a Hub name"),
        ("docs.parquet --labels a,b --threshold 2", "--threshold cannot be '2'"),
        ("caf\udce9.parquet --labels a,b", r"INPUT cannot be 'caf\udce9.parquet': it is not UTF-8"),
        ("docs.parquet --labels a,b --template \udce0{}", "it is not UTF-8"),
        ("docs.parquet", "--labels is missing"),
    ],
)
def test_bad_input_exits_2_with_one_line_before_any_work(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_parquet(tmp_path / "docs.parquet", toy_rows(2) | {"n": [1, 2]})
    (tmp_path / "notes.parquet").write_text("id,text")
    finished = CliRunner().invoke(app, ["score", *arguments.split(), "--output", "out"])
    assert finished.exit_code == 2
    assert finished.stdout == ""
    assert finished.stderr.count("\n") == 1
    assert message in finished.stderr
    assert not (tmp_path / "out").exists()


def test_flags_win_over_a_config_file_whose_values_stay_text(tmp_path, nli_model):
    (tmp_path / "run.yaml").write_text(
        f"model: {nli_model}\nlabels: [007, no, food]\ntop-k: 1\nmulti_label: yes\nthreshold: 1"
    )
    result = CliRunner().invoke(
        app, ["predict", "soup", "--config", str(tmp_path / "run.yaml"), "--top-k", "3", "--json"]
    )
    [row] = json.loads(result.stdout)["predictions"]
    assert row["labels"] == []
    assert sorted(score["label"] for score in row["scores"]) == ["007", "food", "no"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("treshold: 1", "Did you mean 'threshold'"),
        ("limit: 1\nlimit: 2", "set twice"),
        ("- a", "not a mapping"),
        ("limit: few", "--limit cannot be 'few'"),
    ],
)
def test_a_bad_config_file_is_explained(tmp_path, text, message):
    (tmp_path / "run.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"run\.yaml.*{message}"):
        ScoreSettings.gather(config=tmp_path / "run.yaml", inputs="a", labels="a", output="out")


def test_users_text_is_shown_as_text(nli_model):
    result = CliRunner().invoke(
        app, ["predict", "\x1b[2Jgoal", "--labels", "[/bold],:star:", "--model", str(nli_model)]
    )
    assert all(text in result.stdout for text in ("[/bold]", ":star:", "\\x1b[2Jgoal"))
    assert "\x1b" not in result.stdout


def test_a_dry_run_estimates_and_writes_nothing(tmp_path, nli_model):
    corpus = write_parquet(tmp_path / "docs.parquet", toy_rows(30))
    estimate = pipeline.score(corpus, LABELS, tmp_path / "out", model=nli_model, dry_run=True)
    assert (estimate.documents, estimate.pairs, estimate.suggestions) == (30, 90, ())
    assert estimate.expected_seconds > 0
    assert 30 * 10 < estimate.output_bytes < 30 * 300
    assert not (tmp_path / "out").exists()


def test_a_dry_run_of_a_long_job_prints_commands_that_would_shorten_it(tmp_path, nli_model):
    corpus = write_parquet(tmp_path / "my docs.parquet", {"text": ["goal"] * 1_000_000})
    (labels := tmp_path / "labels.txt").write_text("\n".join(f"{a} {b}" for a in WORDS for b in WORDS))
    flags = ["--labels", labels, "--model", nli_model, "--output", tmp_path / "out", "--multi-label", "--dry-run"]
    shown = CliRunner().invoke(app, ["score", str(corpus), *map(str, flags)]).stdout
    shortlist, adapt, distill = shown.splitlines()[-3:]
    assert adapt.endswith(" --adapt")
    assert shortlist.startswith(f"  tars score '{corpus}'")
    assert ("--shortlist 5" in shortlist, "--multi-label" in shortlist, "--dry-run" in shortlist) == (True, True, False)
    assert f"--teacher {nli_model}" in distill
