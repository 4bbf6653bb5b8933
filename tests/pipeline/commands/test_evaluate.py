import pytest

import pipeline
from tars_model import InputError
from tests.pages import Page
from tests.tiny import LABELS, toy_rows, write_parquet

ROWS = toy_rows(90) | {"source": [f"site {row // 40}" for row in range(90)]}


@pytest.mark.parametrize("options", [{}, {"multi_label": True}, {"shortlist": 2}])
def test_the_figures_and_the_page_are_the_same_in_many_batches(tmp_path, nli_model, dual_model, monkeypatch, options):
    for start in range(0, 90, 30):
        write_parquet(tmp_path / f"rows/{start}.parquet", {name: own[start : start + 30] for name, own in ROWS.items()})
    options = options | {
        "model": nli_model,
        "shortlist_model": dual_model if "shortlist" in options else None,
        "by": "source",
        "report": tmp_path / "a.html",
    }
    whole = pipeline.evaluate(tmp_path / "rows", LABELS, **options)
    page = Page((tmp_path / "a.html").read_text())
    assert {source: own.documents for source, own in whole.by.items()} == {"site 0": 40, "site 1": 40, "site 2": 10}

    monkeypatch.setattr("pipeline.commands.evaluation_set.BATCH_ROWS", 1)
    assert pipeline.evaluate(tmp_path / "rows", LABELS, **options) == whole
    assert Page((tmp_path / "a.html").read_text()).text == page.text


def test_a_column_with_too_many_values_is_refused(tmp_path):
    with pytest.raises(InputError, match="than the limit of 250"):
        pipeline.evaluate(toy_rows(251), LABELS, model=tmp_path / "none", by="id")


def test_a_page_replaces_neither_the_data_nor_a_page_of_the_users(tmp_path, nli_model):
    data = write_parquet(tmp_path / "a.parquet", ROWS)
    (own := tmp_path / "index.html").write_text("<html>Our team</html>")
    for file in (data, own):
        before = file.read_bytes()
        with pytest.raises(InputError, match="never replaced"):
            pipeline.evaluate(data, LABELS, model=nli_model, report=file)
        assert file.read_bytes() == before
