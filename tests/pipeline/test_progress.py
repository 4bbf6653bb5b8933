import pytest

from pipeline import progress


@pytest.mark.parametrize(
    ("seconds", "line"), [(25, "1/5 steps, 25 s each, 100 s left"), (0.5, "1/5 steps, 2.0 a second, 2.0 s left")]
)
def test_slow_work_shows_the_time_that_each_piece_takes(monkeypatch, caplog, seconds, line):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    caplog.set_level("INFO", "tars")
    progress.Progress("steps", 5).advance(1, seconds)
    assert caplog.messages == [line]
