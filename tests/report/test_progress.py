"""Progress bars, on a clock that the tests move."""

import io
import os
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import whycheck as wc
from whycheck import _progress as progress
from whycheck._progress import show_progress, time_left
from whycheck.explainers.base import Attributions
from whycheck.explainers.shapley import Shapley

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
    # Only a reported step draws, unless a test lets the ticks through.
    monkeypatch.setattr(progress._Status, "_tick", lambda *_: None)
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
    assert text.rindex(HIDE_CURSOR) < text.index(SHOW_CURSOR) < text.index("Explaining")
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
    def call(title, during=lambda: None):
        with show_progress(title) as report:
            work.now += 5
            report(1, 4)
            during()

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    other = threading.Thread(target=call, args=["Second"])
    call("First", lambda: (other.start(), other.join()))
    assert ("First" in terminal.getvalue(), "Second" in terminal.getvalue()) == (True, False)


@pytest.fixture
def slow_call(monkeypatch):
    """Gives a terminal, and a function that reports no step but waits for a bar to be drawn."""
    drawn = threading.Event()

    class Watched(Terminal):
        def write(self, text):
            written = super().write(text)
            if "so far" in text or "left" in text:
                drawn.set()
            return written

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_DRAWINGS", 0.01)
    monkeypatch.setenv("TERM", "xterm")
    return Watched(), drawn


TABLE = pd.DataFrame(np.random.default_rng(0).integers(2, size=(120, 3)) / 2).add_prefix("x")
CALLS = {
    "explain": lambda model, **quiet: wc.explain(model, TABLE, **quiet),
    "reasons": lambda model, **quiet: wc.reasons(model, TABLE[:1], background=TABLE, **quiet),
    "reason_codes": lambda model, **quiet: wc.reason_codes(model, TABLE, **quiet),
    "depends": lambda model, **quiet: wc.depends(model, TABLE, on="x0", **quiet),
    "review": lambda model, **quiet: wc.review(model, TABLE, jobs=1, **quiet),
    "verify": lambda model, **quiet: wc.verify(model, TABLE, TABLE, jobs=1, **quiet),
    "audit": lambda model, **quiet: wc.audit(model, TABLE, explainers="random", jobs=1, **quiet),
}


@pytest.mark.parametrize("name", [*CALLS, "Explainer"])
def test_a_call_shows_a_bar_even_before_its_first_step(name, slow_call, monkeypatch):
    terminal, drawn = slow_call
    monkeypatch.setattr(sys, "stderr", terminal)

    def model(rows):
        assert drawn.wait(60), "the model's very first call was not shown"
        return rows["x0"] + 0.25

    CALLS.get(name, lambda model: wc.Explainer(model, TABLE))(model)
    assert terminal.getvalue().endswith(ERASE_LINE)


@pytest.mark.parametrize("name", CALLS)
def test_no_call_inside_a_quiet_one_draws(name, slow_call, monkeypatch):
    terminal, _ = slow_call
    monkeypatch.setattr(sys, "stderr", terminal)
    CALLS[name](lambda rows: rows["x0"] + 0.25, progress=False)
    assert terminal.getvalue() == ""


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_a_bar_gets_a_bar_of_its_own(work, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with show_progress("Parent") as report:
        work.now += 5
        report(1, 4)
        if not (child := os.fork()):
            try:
                sys.stderr = terminal = Terminal()
                with show_progress("Child") as report:
                    work.now += 5
                    report(1, 4)
            finally:
                os._exit("Child" not in terminal.getvalue())
    assert os.waitpid(child, 0)[1] == 0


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
    assert [action for action, _ in shown] == ["display"] + ["update"] * 8
    assert "<progress value='0.600'></progress> Explaining 60%, about 0:00:04 left" in shown[4][1]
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
