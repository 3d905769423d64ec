"""Notices, which go to standard error, and tables, which go to standard output."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from typer import echo

if TYPE_CHECKING:
    import pandas as pd

    from whycheck._progress import Report


def print_csv(frame: "pd.DataFrame", *, is_mixed: bool = False) -> None:
    from whycheck.report.terminal import printable
    from whycheck.tables.export import csv_bytes

    content = csv_bytes(frame, is_mixed=is_mixed)
    # A file keeps every character, but a terminal would obey some.
    echo(printable(content.decode()) if sys.stdout.isatty() else content, nl=False)


def say(message: str) -> None:
    from whycheck.report.terminal import printable

    sys.stderr.write(printable(message) + "\n")


def say_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        say(f"Notice: {notice}")


@contextmanager
def working(title: str, module: str, *, quiet: bool = False) -> Iterator["Report | None"]:
    """Show that a command is at work, from before the slow import of its main module.

    Standard output is kept for results, so what users' code prints goes to standard error.
    """
    from whycheck._progress import show_progress
    from whycheck.runs.process import import_for_good

    with show_progress(title, not quiet, log=say) as report, redirect_stdout(sys.stderr):
        import_for_good(module)
        yield report
