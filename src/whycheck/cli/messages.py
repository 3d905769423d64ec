"""Notices and progress, which go to standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_SECONDS_BETWEEN_LINES = 10


def say(message: str) -> None:
    from whycheck.report.terminal import printable

    sys.stderr.write(printable(message) + "\n")


@contextmanager
def progress_display(*, quiet: bool) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal; in a log, a line now and then."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    columns = (
        TextColumn("Folds"),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.description}"),
    )
    on_terminal = sys.stderr.isatty()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("")
    resumed_at: int | None = None
    started = last_line = time.monotonic()

    def update(done: int, total: int) -> None:
        nonlocal resumed_at, started, last_line
        if quiet:
            return
        now, left = time.monotonic(), "estimating time left"
        if resumed_at is None:
            resumed_at, started = done, now
            if done:
                say(f"Resuming: {done:,} of {total:,} folds are already stored.")
            if on_terminal:
                bar.start()
        elif done > resumed_at:
            seconds = (now - started) / (done - resumed_at) * (total - done)
            left = f"about {timedelta(seconds=round(seconds))} left"
        bar.update(task, completed=done, total=total, description=left)
        if not on_terminal and now - last_line >= _SECONDS_BETWEEN_LINES and done < total:
            say(f"Folds {done:,}/{total:,}, {left}")
            last_line = now

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()
