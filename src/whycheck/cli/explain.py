"""The `explain` command. It imports the numeric stack only when it runs."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from whycheck._errors import InputError, NotSupported, listed
from whycheck.cli.flags import Quiet, check_destination, row_positions, with_flags
from whycheck.cli.messages import print_csv, say, say_notices, working
from whycheck.explaining.attributions.settings import ExplainSettings
from whycheck.reading.options import ReadOptions
from whycheck.studies.settings import MODEL

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from whycheck.explaining.attributions.explanation import Explanation

FIRST_ROWS, _PLOTTED_ROWS = 5, 500
ModelName = Annotated[str, Option(metavar=MODEL.metavar, help=MODEL.help)]
BackgroundFile = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="The training rows.  [default: FILE, if it has 100 rows, not all of one class]",
    ),
]


@with_flags(
    ExplainSettings, "output", "interactions", "groups", "threshold", "players", "seed", "jobs"
)
def explain(
    *,
    file: Annotated[Path, Argument(metavar="FILE", help="The table of rows to explain.")],
    model: ModelName,
    background: BackgroundFile = None,
    rows: Annotated[
        str | None,
        Option(
            metavar="N,N-N|all",
            help=f"Counted from 0.  [default: the first {FIRST_ROWS}; all for --csv; "
            f"a sample of {_PLOTTED_ROWS} for --plot]",
        ),
    ] = None,
    method: Annotated[
        str | None, Option(metavar="NAME", help="An explainer.  [default: shapley]")
    ] = None,
    toward: Annotated[
        str | None,
        Option(
            metavar="CLASS",
            help="The class to explain; `predicted` is each row's own.  "
            "[default: the second of two; with more, predicted]",
        ),
    ] = None,
    weights: Annotated[
        str | None,
        Option(metavar="COL", help="A column that says how much each background row counts."),
    ] = None,
    flags: dict[str, Any],
    csv: Annotated[
        bool, Option("--csv", help="Print every attribution, or interaction, as CSV.")
    ] = False,
    errors: Annotated[
        bool, Option("--errors", help="With --csv, add each attribution's standard error.")
    ] = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Also draw them, as .png, .svg or .pdf.")
    ] = None,
    kind: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The plot: waterfall, bar, beeswarm, effect or interactions.  "
            "[default: interactions with --interactions; waterfall for one row; "
            "beeswarm without --rows; else bar]",
        ),
    ] = None,
    attribute: Annotated[
        str | None, Option(metavar="NAME", help="Plot this attribute's effect, by level or value.")
    ] = None,
    color: Annotated[
        str | None, Option(metavar="NAME", help="Colour an effect's dots by this attribute.")
    ] = None,
    quiet: Quiet = False,
) -> None:
    """Explain a model's predictions, attribute by attribute."""
    if plot:
        check_destination("--plot", plot, ".png", ".svg", ".pdf")
    elif kind or attribute or color:
        raise InputError(
            "--kind, --attribute and --color choose a plot. Name its file with --plot."
        )
    kind = kind or (color and "effect")
    options, settings = ReadOptions.of(flags.pop("read")), ExplainSettings.of(flags)
    if kind == "interactions":
        settings = settings.replace(interactions=True)
    elif settings.interactions and not (kind or attribute):
        kind = "interactions"
    with working("Explaining", "whycheck.studies.user_files", quiet=quiet) as progress:
        from whycheck.explaining.attributions.explanation import Explanation
        from whycheck.explaining.attributions.figures import (
            Plot,
            checked_request,
            explanation_figure,
            signs_agree,
        )
        from whycheck.explaining.attributions.values import explain_rows
        from whycheck.explaining.attributions.wording import why_estimated
        from whycheck.explaining.prepared import Request
        from whycheck.report.terminal import show
        from whycheck.studies.user_files import load_rows_and_background

        loaded = load_rows_and_background(
            model, file, background, options, settings, seed=settings.seed, weights_column=weights
        )
        count, user = len(loaded.rows), loaded.prepared.checked.user
        if rows or csv:
            positions = row_positions(rows or "all", count)
            shown = len(positions)
        else:
            shown = min(FIRST_ROWS, count)
            positions = _sample(count, settings.seed) if plot else list(range(shown))
        if plot:
            # Now, since the rows may take minutes to explain.
            checked_request(user.table.names, len(positions), Plot(kind, attribute, color))
            _check_one_class(user.outputs.classes, toward, kind, attribute)
        chosen = loaded.rows.iloc[positions]
        try:
            found = explain_rows(
                Request(loaded.prepared, chosen), method, toward, settings, progress
            )
        except NotSupported as reason:
            advice = "" if settings.interactions else " Choose another --method."
            raise InputError(f"{reason}{advice}") from None
        say_notices([*loaded.notices, *found.notices])
        index = chosen.index
        if plot:
            if not (rows or kind or attribute) and count > 1 and signs_agree(found):
                kind = "beeswarm"
            asked = Plot(kind, attribute, color)
            _save(lambda: explanation_figure(found, index, None, asked), plot)
        explanation = Explanation(found.first(shown), index[:shown], chosen.columns)
    if csv:
        _print_csv(explanation, errors, why_estimated(found), of_pairs=settings.interactions)
    else:
        show([explanation])


def _sample(count: int, seed: int) -> list[int]:
    """The first rows, which are printed, and others at random, since many a file is sorted."""
    import numpy as np

    others = np.random.default_rng(seed).permutation(np.arange(FIRST_ROWS, count))
    return [*range(min(FIRST_ROWS, count)), *others[: _PLOTTED_ROWS - FIRST_ROWS].tolist()]


def _check_one_class(
    classes: tuple[Any, ...], toward: str | None, kind: str | None, attribute: str | None
) -> None:
    if len(classes) > 2 and toward is None and (attribute or kind in ("beeswarm", "effect")):
        raise InputError(
            f"this plot shows the values toward one class, and the model has {len(classes)}. "
            f"Name one with --toward: {listed(classes)}."
        )


def _save(draw: Callable[[], "Figure"], path: Path) -> None:
    from whycheck.report.figures import figure_bytes

    try:
        path.write_bytes(figure_bytes(draw, path.suffix.lower().removeprefix(".")))
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}.") from None


def _print_csv(explanation: "Explanation", with_errors: bool, why: str, *, of_pairs: bool) -> None:
    import pandas as pd

    errors = None
    if of_pairs and (pairs := explanation.interactions) is not None:
        targets = explanation.target.repeat(len(pairs) // len(explanation.target))
        table = pairs.assign(target=targets.to_numpy())
        if explanation.interaction_errors is not None:
            errors = explanation.interaction_errors.to_frame()
    else:
        # Without classes `target` is empty, but stays, since programs read columns by position.
        about = pd.concat([explanation.target, explanation.base, explanation.output], axis=1)
        table = pd.concat([about, explanation.values], axis=1).reset_index(allow_duplicates=True)
        if explanation.errors is not None:
            errors = explanation.errors.add_suffix(" error").reset_index(drop=True)
    if with_errors and errors is not None:
        table = pd.concat([table, errors], axis=1)
    elif with_errors:
        say(f"Notice: {explanation.method} gives no standard errors here.")
    elif errors is not None and not explanation.exact:
        say(f"Notice: The values are estimates. --errors adds their standard errors.{why}")
    print_csv(table)
