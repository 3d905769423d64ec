"""The commands. Each imports the numeric stack only when it runs."""

import json
import shlex
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

from typer import Argument, Exit, Option, echo

from whycheck._errors import InputError
from whycheck.cli.flags import Command, Config, Quiet, over_config, with_flags
from whycheck.cli.messages import say, say_notices, working
from whycheck.reading.options import ReadOptions
from whycheck.studies import STUDIES, study_module
from whycheck.studies.bench.settings import BenchSettings
from whycheck.studies.settings import StudySettings

Force = Annotated[bool, Option("--force", help="Replace files that differ.")]
Export = Annotated[
    list[str] | None,
    Option(
        metavar="FORMAT,...",
        help="Also write each figure as svg, pdf or png, and each table as csv, md or tex.",
    ),
]


def study_command(study: str) -> Command:
    kind: type[StudySettings] = resolve_name(STUDIES[study])

    def command(
        flags: dict[str, Any],
        export: Export = None,
        config: Config = None,
        quiet: Quiet = False,
    ) -> None:
        settings = kind.of(over_config(kind, kind.from_flags(flags), config))
        _run(settings, export or [], quiet=quiet)

    command.__doc__ = kind.__doc__
    return with_flags(kind, *kind.flags_by_name(), reading="read" in kind.annotations())(command)


def _run(settings: StudySettings, export: list[str], *, quiet: bool) -> None:
    module, is_first = study_module(settings.study), True

    def report_progress(done: int, total: int) -> None:
        nonlocal is_first
        if done and is_first:
            say(f"Resuming: {done:,} of {total:,} {plan.unit}s are already stored.")
        is_first = False
        if advance:
            advance(done, total)

    with working("Preparing", module, quiet=quiet):
        from whycheck._progress import count_tasks
        from whycheck.report.export import export_formats
        from whycheck.report.terminal import show
        from whycheck.studies.result import report_files, run_plan
        from whycheck.studies.study import study_named

        # Before the run, which a misspelt format would otherwise waste.
        formats = export_formats(export)
        plan = study_named(settings.study).plan(settings)
        folder = settings.out or plan.manifest.default_folder(Path("runs"))
        plan = plan.started_by(shlex.join(["whycheck", *sys.argv[1:]]))
        try:
            with count_tasks(plan.unit, True) as advance:
                result = run_plan(plan, settings, folder, None if quiet else report_progress)
        except KeyboardInterrupt:
            say(f"Interrupted. Finished work is kept in {folder}, and the same command resumes.")
            raise Exit(130) from None
    show([result])
    exports = []
    if formats:
        # Like the folder's other files, its figures follow the results.
        with working("Drawing", module, quiet=quiet):
            exports = report_files([result], folder, formats, force=True)[1:]
    if not quiet:
        files = sorted(p.name for p in folder.iterdir() if p.suffix in (".csv", ".html"))
        files += dict.fromkeys(f"{path.parent.name}/" for path in exports)
        say(f"\nStored in {folder}: {', '.join(files)}.")
    if (result.table["status"] == "failed").any():
        raise Exit(1)
    if result.passed is False:
        raise Exit(3)


@with_flags(BenchSettings, "suite", "rule", "features", "data", "truth", "seed")
def generate(
    out: Annotated[Path, Option(metavar="PATH", help="A .csv file, or a folder for several.")],
    flags: dict[str, Any],
    force: Force = False,
) -> None:
    """Write data sets with their true explanations.

    The columns are the features, y and explanation.
    """
    if not flags.keys() & {"suite", "rule", "data"}:
        raise InputError("say what to generate, with --suite, --rule or --data.")
    with working("Generating", "whycheck.studies.bench.datasets"):
        from whycheck.report.terminal import printable
        from whycheck.studies.bench.datasets import build_datasets, write_datasets

        datasets = build_datasets(BenchSettings.of(flags))
        paths = write_datasets(datasets, out, overwrite=force)
    say_notices(dict.fromkeys(text for dataset in datasets for text in dataset.gold.notices))
    for path in paths:
        echo(printable(str(path)))


@with_flags(BenchSettings, "groups", "ranking", reading=False)
def score(
    gold: Annotated[
        Path, Argument(metavar="GOLD", help="A file of features, `y` and `explanation`.")
    ],
    attributions: Annotated[
        Path,
        Argument(
            metavar="ATTRIBUTIONS", help="A column for each feature and a row for each gold row."
        ),
    ],
    flags: dict[str, Any],
    toward: Annotated[
        str | None,
        Option(
            metavar="CLASS|predicted",
            help="The class that attributions support.  [default: predicted]",
        ),
    ] = None,
    first_row: Annotated[
        int | None,
        Option(metavar="0|1", min=0, max=1, help="Where the numbers in a `row` column start."),
    ] = None,
    csv: Annotated[bool, Option("--csv", help="Print fractions as CSV.")] = False,
) -> None:
    """Score attributions that were made elsewhere.

    To score only some rows, give ATTRIBUTIONS a `row` column with their numbers.
    """
    with working("Scoring", "whycheck.studies.score"):
        from whycheck.report.terminal import show
        from whycheck.studies.score import score_blocks, score_files

        scored = score_files(
            gold,
            attributions,
            groups=flags.get("groups", {}),
            ranking=flags.get("ranking", BenchSettings.ranking),
            toward=toward,
            first_row=first_row,
        )
    say_notices(scored.notices)
    if csv:
        echo(scored.summary.to_csv(index=False, lineterminator="\n"), nl=False)
    else:
        show(score_blocks(scored))


@with_flags(ReadOptions)
def inspect_table(
    file: Annotated[
        str, Argument(metavar="FILE", help="A file, an embedded data set, or openml:ID.")
    ],
    as_json: Annotated[bool, Option("--json", help="Print JSON, with every level.")] = False,
    config: Config = None,
    *,
    flags: dict[str, Any],
) -> None:
    """Show how a table is read, and why.

    Each decision comes with the flag that overrides it.
    """
    given = over_config(ReadOptions, flags, config)["read"]
    with working("Reading", "whycheck.reading.table"):
        from whycheck.reading import table
        from whycheck.report.inspection import described, inspect_blocks
        from whycheck.report.terminal import show

        reading = table.read(file, ReadOptions.of(given))
    if as_json:
        echo(json.dumps(described(reading), indent=2, default=str))
    else:
        show(inspect_blocks(reading))
    say_notices(reading.notices)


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
    export: Export = None,
    force: Force = False,
    show_rows: Annotated[
        bool, Option("--show-rows", help="Show the values of the rows that it names.")
    ] = False,
) -> None:
    """Rebuild a run's HTML report, or compare several runs."""
    places = [folder.resolve() for folder in folders]
    if len(set(places)) < len(places):
        raise InputError("a run folder is named twice. Give each one once.")
    out = out or (folders[0] if len(folders) == 1 else Path("comparison"))
    with working("Drawing", "whycheck.studies.result"):
        from whycheck.report.terminal import printable
        from whycheck.studies.result import load, report_files

        results = [load(folder) for folder in folders]
        paths = report_files(results, out, export or (), force=force, show_rows=show_rows)
    for path in paths:
        echo(printable(str(path)))


def list_names() -> None:
    """List the suites, data, explainers, encodings, models and metrics."""
    with working("Listing", "whycheck.studies.catalogue"):
        from whycheck.report.terminal import show
        from whycheck.studies.catalogue import catalogue_blocks

        blocks = list(catalogue_blocks())
    show(blocks)
