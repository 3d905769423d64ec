"""Notices, which go to standard error, and tables, which go to standard output."""

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, redirect_stdout
from typing import TYPE_CHECKING

from typer import echo

if TYPE_CHECKING:
    import pandas as pd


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


def results_only() -> AbstractContextManager[object]:
    """Keeps standard output for results, by sending what users' code prints to standard error."""
    return redirect_stdout(sys.stderr)
