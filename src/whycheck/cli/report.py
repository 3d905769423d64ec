from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from whycheck._errors import InputError


def report(
    folders: Annotated[
        list[Path], Argument(metavar="DIR...", help="Run folders, finished or not.")
    ],
    out: Annotated[
        Path | None,
        Option(
            metavar="PATH",
            help="An .html file or a folder.  [default: DIR; for several, comparison]",
        ),
    ] = None,
    export: Annotated[
        list[str] | None,
        Option(
            metavar="FORMAT,...",
            help="Also write each figure as svg, pdf or png, and each table as csv, md or tex.",
        ),
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace files that differ.")] = False,
) -> None:
    """Rebuild a run's HTML report, or compare several runs."""
    from whycheck._api.running import load
    from whycheck._result import report_files
    from whycheck.report.terminal import printable

    places = [folder.resolve() for folder in folders]
    if len(set(places)) < len(places):
        raise InputError("a run folder is named twice. Give each one once.")
    results = [load(folder) for folder in folders]
    out = out or (folders[0] if len(folders) == 1 else Path("comparison"))
    for path in report_files(results, out, export or (), force=force):
        echo(printable(str(path)))
