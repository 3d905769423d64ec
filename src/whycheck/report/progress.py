"""Shows how far some long work has come: as a bar in a terminal or a notebook, or in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

from numba.core.event import Event, Listener, install_listener
from rich.console import Console
from rich.progress import BarColumn, Progress

Report = Callable[[int, int], None]
"""Takes the steps done and their total."""
_Draw = Callable[[float, str], None]
"""Takes the share that is done, and the words that go beside it."""

_QUIET_SECONDS = 1.5
_SECONDS_BETWEEN_DRAWINGS, _SECONDS_BETWEEN_LINES = 0.2, 10
_COMPILING = "compiling, which takes some seconds once for each installation"
_one_bar = threading.Lock()
"""Calls on several threads would draw over each other, so one at a time has the bar."""


def task_progress(unit: str, log: Callable[[str], None]) -> AbstractContextManager[Report]:
    """Counts a study's tasks, from the start."""
    return _progress(f"{unit.title()}s", "{done:,}/{total:,}", log, wait=0, pause=0)


def call_progress(
    title: str, log: Callable[[str], None] | None = None
) -> AbstractContextManager[Report]:
    """Shows the share that is done of each loop in a call, once the call proves to be slow."""
    return _progress(title, "{share:.0%}", log, _QUIET_SECONDS, _SECONDS_BETWEEN_DRAWINGS)


@contextmanager
def _progress(
    title: str, amount: str, log: Callable[[str], None] | None, wait: float, pause: float
) -> Iterator[Report]:
    """Draws after `wait` seconds, and then no more often than every `pause`.

    Only the command line gives a `log`, which gets a line now and then where no bar can be drawn.
    """
    display = _display(title, owns_stderr=log is not None)
    started = last_line = time.monotonic()
    marks: list[tuple[float, int]] = []
    draw: _Draw | None = None

    def open_bar() -> _Draw | None:
        nonlocal draw
        if display and draw is None and _one_bar.acquire(blocking=False):
            opened.callback(_one_bar.release)
            draw = opened.enter_context(display())
        return draw

    def report(done: int, total: int) -> None:
        nonlocal last_line
        now = time.monotonic()
        if not done:
            marks.clear()
        if marks and now - marks[-1][0] < pause:
            return
        marks.append((now, done))
        if now - started < wait or (draw is None and done >= total):
            return
        share = done / total if total else 1
        text = f"{amount.format(done=done, total=total, share=share)}, {time_left(marks, total)}"
        if bar := open_bar():
            bar(share, text)
        elif log and now - last_line >= _SECONDS_BETWEEN_LINES:
            log(f"{title} {text}")
            last_line = now

    def announce() -> None:
        if bar := open_bar():
            bar(0, _COMPILING)
        elif log:
            log(f"{title}: {_COMPILING}")

    with ExitStack() as opened, install_listener("numba:compile", _FirstCompilation(announce)):
        yield report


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


def _display(title: str, owns_stderr: bool) -> Callable[[], AbstractContextManager[_Draw]] | None:
    """What opens a bar here, if anybody would see one."""
    # A notebook has imported IPython already, and no other program should have to.
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return partial(_notebook_bar, title, ipython.display.DisplayHandle())
    try:
        is_terminal = sys.stderr.isatty()
    except (AttributeError, ValueError):
        # A host may have closed the stream, or put a logger or None in its place.
        is_terminal = False
    return partial(_terminal_bar, title, owns_stderr) if is_terminal else None


@contextmanager
def _terminal_bar(title: str, owns_stderr: bool) -> Iterator[_Draw]:
    bar = Progress(
        title,
        BarColumn(),
        "{task.description}",
        console=Console(stderr=True, force_jupyter=False),
        transient=True,
        redirect_stdout=False,
        # This keeps notices above the bar, but swaps `sys.stderr`, which a library must not.
        redirect_stderr=owns_stderr,
    )
    task = bar.add_task("", total=1)

    def draw(share: float, text: str) -> None:
        bar.update(task, completed=share, description=text)
        bar.start()

    try:
        yield draw
    finally:
        # Not `bar.stop`, which leaves an empty line on a terminal that cannot redraw.
        bar.live.stop()


@contextmanager
def _notebook_bar(title: str, handle: Any) -> Iterator[_Draw]:
    """An output of the cell that is updated in place, which needs no widgets."""
    show = handle.display

    def draw(share: float, text: str) -> None:
        nonlocal show
        html = f"{title} <progress value='{share:.3f}'></progress> {text}"
        show({"text/html": html, "text/plain": f"{title} {text}"}, raw=True)
        show = handle.update

    try:
        yield draw
    finally:
        handle.update({"text/html": "", "text/plain": ""}, raw=True)
