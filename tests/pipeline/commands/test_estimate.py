"""The faster commands that a dry run suggests for a long one."""

from functools import partial

import pipeline
from pipeline.commands.score import estimate
from tests.tiny import WORDS, toy_rows, write_parquet


def test_the_suggested_commands_keep_the_settings_that_were_given(tmp_path, nli_model, monkeypatch):
    monkeypatch.setattr(estimate, "LONG_RUN_SECONDS", 0)
    corpus = write_parquet(tmp_path / "a.parquet", toy_rows(6))
    options = {"model": nli_model, "raw_text": True, "track": False, "dry_run": True}
    shortlisted, adapted, distilled = pipeline.score(str(corpus), WORDS[:12], tmp_path / "out", **options).suggestions
    for flags in ("--raw-text", "--no-track", f"--model {nli_model}", f"--labels {','.join(WORDS[:12])},"):
        assert flags in adapted
    assert adapted.startswith(f"tars score {corpus} ")
    assert "--dry-run" not in adapted
    assert shortlisted == adapted.replace("--adapt", "--shortlist 5")
    assert distilled.endswith(f"--raw-text --teacher {nli_model} --shortlist 5 --output student")


def test_a_suggestion_for_an_output_that_forces_labels_does_not_contradict_itself(tmp_path, nli_model, monkeypatch):
    monkeypatch.setattr(estimate, "LONG_RUN_SECONDS", 0)
    corpus = write_parquet(tmp_path / "a.parquet", toy_rows(6))
    score = partial(pipeline.score, str(corpus), WORDS[:3], tmp_path / "out", model=nli_model, track=False)
    score(force_label=True, limit=3)
    adapted, distilled = score(dry_run=True).suggestions
    assert "--force-label" in adapted
    assert "--force-label" not in distilled
    assert "--force-label" not in score(dry_run=True, multi_label=True, on_change="rescore").suggestions[0]
