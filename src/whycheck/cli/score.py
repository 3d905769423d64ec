from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from whycheck.cli import options
from whycheck.cli.messages import say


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
    group: options.Group = None,
    ranking: options.RankingOption = None,
    toward: Annotated[
        str | None,
        Option(metavar="CLASS", help="The class that attributions support.  [default: the row's]"),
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
    from whycheck.report.score_text import score_blocks
    from whycheck.report.terminal import show
    from whycheck.studies.score import score_files

    scored = score_files(
        gold,
        attributions,
        groups=options.parse_groups(group),
        ranking=ranking.value if ranking else "signed",
        toward=toward,
        first_row=first_row,
    )
    for notice in scored.notices:
        say(f"Notice: {notice}")
    if csv:
        echo(scored.summary.to_csv(index=False, lineterminator="\n"), nl=False)
    else:
        show(score_blocks(scored))
