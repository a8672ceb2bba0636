"""Progress with no terminal, as in the log of a CI job."""

import io
import time

import pytest

from testbed.base.progress import Within
from testbed.crash.forecast import Forecast
from testbed.report.terminal import progress as terminal


def lines_once(stream, text, count):
    deadline = time.monotonic() + 30
    while stream.getvalue().count(text) < count and time.monotonic() < deadline:
        time.sleep(0.01)
    return [line for line in stream.getvalue().splitlines() if text in line]


def test_a_cell_that_reports_nothing_new_still_gets_lines_with_its_estimate(monkeypatch):
    monkeypatch.setattr(terminal, "_LINE_SECONDS", 0.01)
    stream = io.StringIO()
    with terminal.TerminalProgress(stream) as progress:
        progress.working("001-ext4", "quiet, basic state 3 of 90", seconds_left=470)
        progress.working("001-ext4", "commit, run")
        assert lines_once(stream, "commit", 2)[:2] == ["001-ext4: commit, run; about 8 minutes left"] * 2
        progress.idle("001-ext4")
        said = stream.getvalue().count("001")
        progress.working("002-xfs", "setup")
        assert lines_once(stream, "002", 2)[0] == "002-xfs: setup"
        assert stream.getvalue().count("001") == said


def test_the_estimate_counts_the_schedules_that_wait(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    forecast = Forecast()
    now[0] = 500  # the baseline says nothing of the rest
    forecast.next_schedule(waiting=2)
    now[0] += 10
    assert forecast.seconds_left(0.25) == pytest.approx(30 + 2 * 40)
    now[0] += 50
    forecast.next_schedule(waiting=1)
    now[0] += 10
    assert forecast.seconds_left(0.5) == pytest.approx(10 + (60 + 20) / 2)


def test_earlier_traces_of_a_schedule_do_not_count_as_work_on_the_current_one(monkeypatch):
    now = [0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    forecast = Forecast()
    forecast.next_schedule(waiting=0)
    now[0] += 600
    forecast.next_trace()
    now[0] += 1
    assert forecast.seconds_left(0.01) == pytest.approx(99)


def test_a_later_life_is_named_and_gives_the_cell_no_estimate(monkeypatch):
    monkeypatch.setattr(terminal, "_LINE_SECONDS", 0.01)
    stream = io.StringIO()
    with terminal.TerminalProgress(stream) as progress:
        Within(progress, "cutting recovery 1 of 9").working("001-ext4", "auditing", 5)
        lines = lines_once(stream, "001-ext4", 1)
    assert lines[0] == "001-ext4: cutting recovery 1 of 9: auditing"
