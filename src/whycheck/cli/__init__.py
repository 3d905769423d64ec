"""The command line. Each command imports the numeric stack only when it runs."""

import io
import sys
import warnings
from typing import Annotated

import typer

import whycheck
from whycheck._errors import InputError, Notice, RunError
from whycheck.cli.audit import audit
from whycheck.cli.bench import bench
from whycheck.cli.encodings import encodings
from whycheck.cli.explain import explain
from whycheck.cli.generate import generate
from whycheck.cli.inspection import inspect_table
from whycheck.cli.listing import list_names
from whycheck.cli.messages import say
from whycheck.cli.report import report
from whycheck.cli.score import score

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(bench)
app.command()(encodings)
app.command()(audit)
app.command()(explain)
app.command()(generate)
app.command()(score)
app.command("inspect")(inspect_table)
app.command()(report)
app.command("list")(list_names)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"whycheck {whycheck.__version__}")
        raise typer.Exit


@app.callback()
def _whycheck(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Find out which explanations you can trust on categorical tabular data."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("always", Notice)
        warnings.showwarning = lambda message, *details, **more: say(f"Notice: {message}")
        try:
            app(prog_name="whycheck")
        except InputError as error:
            say(f"Error: {error}")
            sys.exit(2)
        except RunError as error:
            say(f"Error: {error} Finished work is kept, and the same command resumes.")
            sys.exit(1)
