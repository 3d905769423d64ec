"""The commands that prove. They import the numeric stack only when they run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from whycheck._errors import InputError, require_package
from whycheck.cli.explain import FIRST_ROWS, BackgroundFile, ModelName
from whycheck.cli.flags import Quiet, check_destination, read_toml, row_positions, with_flags
from whycheck.cli.messages import print_csv, say_notices, working
from whycheck.explaining.reasons.settings import (
    LIMITS,
    CodesSettings,
    DependsSettings,
    ReasonsSettings,
)
from whycheck.reading.options import ReadOptions

if TYPE_CHECKING:
    from whycheck._progress import Report
    from whycheck.studies.user_files import Files

_File = Annotated[Path, Argument(metavar="FILE", help="The table of rows to ask about.")]


@with_flags(ReasonsSettings, *LIMITS, "alternatives", "find", "groups", "threshold", "budget")
def reasons(
    *,
    file: _File,
    model: ModelName,
    background: BackgroundFile = None,
    rows: Annotated[
        str | None,
        Option(
            metavar="N,N-N|all",
            help=f"Counted from 0.  [default: the first {FIRST_ROWS}; all for --csv]",
        ),
    ] = None,
    flags: dict[str, Any],
    csv: Annotated[bool, Option("--csv", help="Print every answer as CSV.")] = False,
    quiet: Quiet = False,
) -> None:
    """Prove what suffices for a prediction, and what would change it."""
    options, settings = ReadOptions.of(flags.pop("read")), ReasonsSettings.of(flags)
    with _loaded(model, file, background, options, settings, quiet) as (loaded, progress):
        from whycheck.explaining.prepared import Request
        from whycheck.explaining.reasons.reasons import Reasons
        from whycheck.explaining.reasons.searches import search_reasons
        from whycheck.report.terminal import show

        count = len(loaded.rows)
        positions = row_positions(
            rows or ("all" if csv else f"0-{min(FIRST_ROWS, count) - 1}"), count
        )
        request = Request(loaded.prepared, loaded.rows.iloc[positions])
        why = Reasons(search_reasons(request, settings, progress), settings, len(positions))
    say_notices(why.notices)
    if csv:
        print_csv(why.to_frame(), is_mixed=True)
    else:
        show([why])


@with_flags(CodesSettings, "top", "near", "can_change", *LIMITS, "groups", "threshold", "budget")
def reason_codes(
    *,
    file: _File,
    model: ModelName,
    background: BackgroundFile = None,
    codes: Annotated[
        Path | None,
        Option(
            metavar="FILE.toml",
            help="Each code's attributes and text.  [default: a code for each attribute]",
        ),
    ] = None,
    rows: Annotated[str, Option(metavar="N,N-N|all", help="Counted from 0.")] = "all",
    key: Annotated[
        str | None,
        Option(
            metavar="COL", help="A column of FILE to copy to each line, such as an applicant's id."
        ),
    ] = None,
    flags: dict[str, Any],
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="A .csv or .parquet file to write.  [default: print CSV]"),
    ] = None,
    quiet: Quiet = False,
) -> None:
    """List the principal reasons for each decision, in your own codes."""
    options, settings = ReadOptions.of(flags.pop("read")), CodesSettings.of(flags)
    if out:
        _check_table_file(out, file, background)
    named = read_toml(codes) if codes else None
    if codes and not named:
        raise InputError(
            f"{codes.name} has no codes. For one to each attribute, leave --codes out."
        )
    keys = None
    if key is not None:
        # Before the model is loaded or fitted, which may take long.
        with working("Reading", "whycheck.studies.user_files", quiet=quiet):
            from whycheck.studies.user_files import column_in_file

            keys = column_in_file(file, key, options, "--key")
    with _loaded(model, file, background, options, settings, quiet, key) as (loaded, progress):
        from whycheck.explaining.attributions.settings import ExplainSettings
        from whycheck.explaining.prepared import Request
        from whycheck.explaining.reasons.codes import find_reason_codes
        from whycheck.tables.export import write_table

        request = Request(loaded.prepared, loaded.rows.iloc[row_positions(rows, len(loaded.rows))])
        found, notices = find_reason_codes(request, named, settings, ExplainSettings(), progress)
    say_notices(notices)
    if keys is not None:
        found.insert(1, f"{key} (key)" if key in found else key, keys.array[found["row"]])
    if out:
        write_table(out, found)
    else:
        print_csv(found)


def _check_table_file(out: Path, *inputs: Path | None) -> None:
    check_destination("--out", out, ".csv", ".parquet")
    if out.exists() and any(path and path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"--out would overwrite the table {out.name}. Name another file.")
    if out.suffix.lower() == ".parquet":
        require_package("pyarrow", "a Parquet file")


@with_flags(DependsSettings, "groups", "threshold", "budget")
def depends(
    *,
    file: _File,
    model: ModelName,
    on: Annotated[list[str], Option(metavar="COL", help="The attribute to test.")],
    background: Annotated[
        Path | None, Option(metavar="FILE", help="More rows, whose values are tried too.")
    ] = None,
    toward: Annotated[
        str | None,
        Option(
            metavar="CLASS", help="The class whose direction to find.  [default: the second of two]"
        ),
    ] = None,
    flags: dict[str, Any],
    csv: Annotated[bool, Option("--csv", help="Print each row's answer as CSV.")] = False,
    quiet: Quiet = False,
) -> None:
    """Prove whether one attribute alone can change a prediction, which way, and how far."""
    if len(on) > 1:
        raise InputError("give --on once. To test several columns together, use --group.")
    options, settings = ReadOptions.of(flags.pop("read")), DependsSettings.of(flags)
    with _loaded(model, file, background or file, options, settings, quiet) as (loaded, progress):
        from whycheck.explaining.prepared import Request
        from whycheck.explaining.reasons.depends import (
            Dependence,
            require_both_classes,
            search_dependence,
        )
        from whycheck.report.terminal import show

        request = Request(loaded.prepared, loaded.rows)
        test = Dependence(search_dependence(request, on[0], toward, settings, progress), on[0])
    if background is None:
        require_both_classes(test)
    say_notices(test.notices)
    if csv:
        print_csv(test.rows.reset_index().assign(ranges_over=test.ranges_over[on[0]]))
    else:
        show([test])


@contextmanager
def _loaded(
    model: str,
    file: Path,
    background: Path | None,
    options: ReadOptions,
    settings: DependsSettings,
    quiet: bool,
    key: str | None = None,
) -> Iterator[tuple["Files", "Report | None"]]:
    """Give the model with all the file's rows, and what to tell of progress."""
    with working("Searching", "whycheck.studies.user_files", quiet=quiet) as progress:
        from whycheck.reading.table import id_notice
        from whycheck.studies.user_files import load_rows_and_background

        loaded = load_rows_and_background(model, file, background, options, settings)
        # That the key is an id is no news.
        say_notices(notice for notice in loaded.notices if not key or notice != id_notice([key]))
        yield loaded, progress
