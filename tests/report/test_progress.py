"""Progress bars, on a clock that the tests move."""

import io
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import whycheck as wc
from whycheck.explainers.base import Attributions
from whycheck.explainers.shapley import Shapley
from whycheck.report import progress
from whycheck.report.progress import call_progress, time_left

ROWS = pd.DataFrame({"a": [0.1, 0.9], "b": [0.2, 0.3]})
ERASE_LINE, HIDE_CURSOR, SHOW_CURSOR = "\x1b[2K", "\x1b[?25l", "\x1b[?25h"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def work(monkeypatch):
    """Makes `shapley` ten steps, each of which takes `seconds` and then calls `during`."""
    state = SimpleNamespace(now=0, seconds=1, during=lambda: None)

    def explain(self, case, rng):
        for _ in case.parallel.tracked(range(10), 10):
            state.now += state.seconds
            state.during()
        return Attributions(np.zeros(case.rows.shape), base=case.model.predict(case.rows)[:, 1])

    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: state.now))
    monkeypatch.setattr(Shapley, "explain", explain)
    monkeypatch.setenv("TERM", "xterm")
    return state


def written(monkeypatch, stream, **options):
    monkeypatch.setattr(sys, "stderr", stream)
    wc.explain(lambda rows: rows["a"], ROWS, background=ROWS, **options)
    return stream.getvalue()


def test_a_slow_call_draws_a_bar_and_erases_it_without_swapping_the_streams(work, monkeypatch):
    terminal, stdout, streams = Terminal(), sys.stdout, set()
    work.during = lambda: streams.add((sys.stdout, sys.stderr))
    threads = set(threading.enumerate())
    text = written(monkeypatch, terminal)
    assert ("Explaining" in text, "20%" in text, "10%" in text) == (True, True, False)
    assert text.endswith(ERASE_LINE)
    assert text.count(HIDE_CURSOR) == text.count(SHOW_CURSOR) == 1
    assert streams == {(stdout, terminal)}
    for thread in set(threading.enumerate()) - threads:
        thread.join(30)
        assert not thread.is_alive()


def test_nothing_is_written_if_the_call_is_quick_or_told_not_to_or_has_no_terminal(
    work, monkeypatch
):
    assert written(monkeypatch, io.StringIO()) == ""
    assert written(monkeypatch, Terminal(), progress=False) == ""
    work.seconds = 0.1
    assert written(monkeypatch, Terminal()) == ""


def test_a_call_that_fails_erases_its_bar_and_leaves_it_to_the_next(work, monkeypatch):
    terminal = Terminal()
    work.during = lambda: 1 / (5 - work.now)
    with pytest.raises(wc.InputError, match="ZeroDivisionError"):
        written(monkeypatch, terminal)
    assert terminal.getvalue().endswith(ERASE_LINE)
    assert "Explaining" in written(monkeypatch, Terminal())


def test_of_two_calls_at_once_only_one_has_the_bar(work, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with call_progress("First") as first, call_progress("Second") as second:
        work.now += 5
        first(1, 4)
        second(1, 4)
    assert ("First" in terminal.getvalue(), "Second" in terminal.getvalue()) == (True, False)


def test_a_notebook_gets_one_output_that_is_updated_and_then_emptied(work, monkeypatch):
    shown = []
    handle = SimpleNamespace(
        display=lambda data, raw: shown.append(("display", data["text/html"])),
        update=lambda data, raw: shown.append(("update", data["text/html"])),
    )
    ipython = SimpleNamespace(
        get_ipython=lambda: SimpleNamespace(kernel=None),
        display=SimpleNamespace(DisplayHandle=lambda: handle),
    )
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    assert written(monkeypatch, io.StringIO()) == ""
    assert [action for action, _ in shown] == ["display"] + ["update"] * 9
    assert "<progress value='0.600'></progress> 60%, about 0:00:04 left" in shown[4][1]
    assert shown[-1][1] == ""


def test_the_command_logs_a_line_now_and_then_unless_quiet(work, cli, tmp_path):
    work.seconds = 3
    ROWS.to_csv("rows.csv", index=False)
    (tmp_path / "paced.py").write_text("def model(rows): return rows['a']")
    command = ["explain", "rows.csv", "--background", "rows.csv", "--model", "paced:model"]
    lines = [line for line in cli(*command).err.splitlines() if "Notice" not in line]
    assert lines == ["Explaining 40%, about 0:00:18 left", "Explaining 80%, about 0:00:06 left"]
    assert "Explaining" not in cli(*command, "--quiet").err


def test_time_left_follows_the_pace_after_a_slow_start():
    assert time_left([(0, 0), (30, 1)], 50) == "estimating time left"
    assert time_left([(0, 0), (30, 1), (32, 2), (34, 3), (36, 4)], 49) == "about 0:01:30 left"
    assert time_left([(0, 500), (10, 600)], 900) == "about 0:00:30 left"
