"""The command line. Each command imports the numeric stack only when it runs."""

import io
import sys
import warnings
from typing import Annotated

import typer

import whycheck
from whycheck._errors import InputError, Notice, RunError
from whycheck.cli import commands
from whycheck.cli.explain import explain
from whycheck.cli.messages import say
from whycheck.cli.reasons import depends, reason_codes, reasons
from whycheck.studies import STUDIES

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for study in STUDIES:
    app.command(study)(commands.study_command(study))
app.command()(explain)
app.command()(reasons)
app.command("reason-codes")(reason_codes)
app.command()(depends)
app.command()(commands.generate)
app.command()(commands.score)
app.command("inspect")(commands.inspect_table)
app.command()(commands.report)
app.command("list")(commands.list_names)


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
    """Find out which explanations you can trust on tabular data."""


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
