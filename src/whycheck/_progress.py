"""Shows how far some long work has come: as a bar in a terminal or a notebook, or in a log."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import partial
from typing import Any, Self, TextIO

from numba.core.event import Event, Listener, install_listener
from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

Report = Callable[[int, int], None]
"""Takes the steps done and their total."""
Progress = bool | Report
"""What a caller asks for: a bar, none, or calls of its own function."""
_Draw = Callable[[float | None, str], None]
"""Takes the share that is done, if it is known, and the words that go beside it."""

_QUIET_SECONDS = 1.1
_SECONDS_BETWEEN_DRAWINGS, _SECONDS_BETWEEN_LINES = 0.2, 10
_COMPILING = "compiling, which takes some seconds once for each installation"
_one_bar = threading.Lock()
"""Calls on several threads would draw over each other, so one at a time has the bar."""
_current: ContextVar["_Status | None"] = ContextVar("status", default=None)


def _forget_bars() -> None:
    """Start afresh in a forked child, which has the locks but not the threads that hold them."""
    global _one_bar
    _one_bar = threading.Lock()
    _current.set(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_bars)


@contextmanager
def show_progress(
    title: str,
    progress: Progress | None = True,
    *,
    log: Callable[[str], None] | None = None,
    amount: str = "{share:.0%}",
) -> Iterator[Report | None]:
    """Show that a call is at work once it proves slow, and yield what to tell of its steps.

    A call inside another shares that one's bar, or its silence. Only the command line gives a
    `log`, which gets a line now and then where no bar can be drawn.
    """
    with ExitStack() as stack:
        if (status := _current.get()) is None or progress is not True:
            status = stack.enter_context(_Status(log, is_wanted=progress is True))
            stack.callback(_current.reset, _current.set(status))
        if progress is not True:
            yield progress or None
            return
        stack.callback(status.begin, *status.stage)
        status.begin(title, amount)
        yield status.report


def count_tasks(unit: str, progress: Progress | None) -> AbstractContextManager[Report | None]:
    """Do as `show_progress`, for a study's tasks."""
    return show_progress(f"{unit.title()}s", progress, amount="{done:,}/{total:,}")


class _Status(ExitStack):
    """How far a call has come. A thread keeps showing it while no step is reported."""

    def __init__(self, log: Callable[[str], None] | None, *, is_wanted: bool) -> None:
        super().__init__()
        self._log = log if is_wanted else None
        self._display = _display(owns_stderr=log is not None) if is_wanted else None
        self._started = self._last_line = time.monotonic()
        self._draw: _Draw | None = None
        self._showing = threading.RLock()
        self.begin("", "")

    def __enter__(self) -> Self:
        if self._display or self._log:
            self.enter_context(install_listener("numba:compile", _FirstCompilation(self._announce)))
            # The bar has its own stack, so that it closes only after the thread has ended.
            self._bar = self.enter_context(ExitStack())
            if self._log:
                self._open_bar()
            ticker = threading.Thread(target=self._tick, args=[ended := threading.Event()])
            ticker.daemon = True
            ticker.start()
            self.callback(ticker.join)
            self.callback(ended.set)
        return self

    def begin(self, title: str, amount: str) -> None:
        """Start a stage, of which nothing is done yet."""
        self.stage, self._marks = (title, amount), list[tuple[float, int]]()
        self._share: float | None = None
        self._words = ""

    def report(self, done: int, total: int) -> None:
        now, marks = time.monotonic(), self._marks
        if not done:
            marks.clear()
        if marks and now - marks[-1][0] < _SECONDS_BETWEEN_DRAWINGS and done < total:
            return
        marks.append((now, done))
        if done >= total:
            # What follows the last step takes a time that nobody knows.
            self._share, self._words = None, ""
        elif self._display or self._log:
            self._share = done / total
            amount = self.stage[1].format(done=done, total=total, share=self._share)
            self._words = f"{amount}, {time_left(marks, total)}"
            self._show()

    def _tick(self, ended: threading.Event) -> None:
        while not ended.wait(_SECONDS_BETWEEN_DRAWINGS):
            self._show()

    def _show(self) -> None:
        with self._showing:
            now = time.monotonic()
            if now - self._started < _QUIET_SECONDS:
                return
            words = self._words or f"{timedelta(seconds=int(now - self._started))} so far"
            if self._open_bar() and self._draw:
                self._draw(self._share, f"{self.stage[0]} {words}")
            elif self._log and now - self._last_line >= _SECONDS_BETWEEN_LINES:
                self._log(f"{self.stage[0]} {words}")
                self._last_line = now

    def _announce(self) -> None:
        self._share, self._words = None, f"({_COMPILING})"
        if self._log and not self._draw:
            self._log(f"{self.stage[0]}: {_COMPILING}")

    def _open_bar(self) -> bool:
        if self._display and self._draw is None and _one_bar.acquire(blocking=False):
            self._bar.callback(_one_bar.release)
            self._draw = self._bar.enter_context(self._display())
        return self._draw is not None


class _FirstCompilation(Listener):
    """Calls back when Numba first finds one of whycheck's kernels missing from its cache."""

    has_come = False

    def __init__(self, announce: Callable[[], None]) -> None:
        self._announce = announce

    def on_start(self, event: Event) -> None:
        is_ours = event.data["dispatcher"].py_func.__module__.startswith("whycheck.")
        if is_ours and not _FirstCompilation.has_come:
            _FirstCompilation.has_come = True
            self._announce()

    def on_end(self, event: Event) -> None:
        """Do nothing. The next report replaces the words."""


def time_left(marks: Sequence[tuple[float, int]], total: int) -> str:
    """The time left, in words. Each mark is a time, and the steps that were done by then."""
    now, done = marks[-1]
    if done - marks[0][1] < min(4, max((total - done) / 2, 1)):
        return "estimating time left"
    # The first steps also wait for imports and compilation, so leave them out once possible.
    then, before = marks[(len(marks) - 1) // 4]
    seconds = (now - then) / max(done - before, 1) * (total - done)
    return f"about {timedelta(seconds=round(seconds))} left"


def _display(*, owns_stderr: bool) -> Callable[[], AbstractContextManager[_Draw]] | None:
    """What opens a bar here, if anybody would see one."""
    # A notebook has imported IPython already, and no other program should have to.
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return partial(_notebook_bar, ipython.display.DisplayHandle())
    try:
        is_terminal = sys.stderr.isatty()
    except (AttributeError, ValueError):
        # A host may have closed the stream, or put a logger or None in its place.
        is_terminal = False
    return partial(_terminal_bar, sys.stderr, owns_stderr) if is_terminal else None


@contextmanager
def _terminal_bar(stream: TextIO, owns_stderr: bool) -> Iterator[_Draw]:
    bar = Bar(
        BarColumn(20),
        TextColumn("{task.description}", markup=False),
        console=Console(file=stream, force_jupyter=False),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        # This keeps notices above the bar, but swaps `sys.stderr`, which a library must not.
        redirect_stderr=owns_stderr,
    )
    bar.add_task("", visible=False)
    [task] = bar.tasks

    def draw(share: float | None, text: str) -> None:
        # Without a total, the bar pulses.
        task.total, task.completed = None if share is None else 1, share or 0
        bar.update(task.id, description=text, visible=True, refresh=True)

    bar.start()
    # A process that is killed could not show it again.
    bar.console.show_cursor()
    try:
        yield draw
    finally:
        # Not `bar.stop`, which leaves an empty line on a terminal that cannot redraw.
        bar.live.stop()


@contextmanager
def _notebook_bar(handle: Any) -> Iterator[_Draw]:
    """An output of the cell that is updated in place, which needs no widgets."""
    show = handle.display

    def draw(share: float | None, text: str) -> None:
        nonlocal show
        value = "" if share is None else f" value='{share:.3f}'"
        show({"text/html": f"<progress{value}></progress> {text}", "text/plain": text}, raw=True)
        show = handle.update

    try:
        yield draw
    finally:
        handle.update({"text/html": "", "text/plain": ""}, raw=True)
