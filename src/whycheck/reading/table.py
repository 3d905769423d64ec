"""Reads a source into a typed frame, finds its target, and keeps the reason for each decision."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Literal

import numpy as np
import pandas as pd

from whycheck._errors import InputError, counted, listed, notify, suggestion
from whycheck._progress import show_progress
from whycheck.plugins.host import preserve_global_state
from whycheck.reading.columns import Column, ColumnOptions, read_columns
from whycheck.reading.grid import GIVEN, Decision, Grid, check_size
from whycheck.reading.layout import TARGET_NAMES
from whycheck.reading.numbers import are_codes
from whycheck.reading.options import KINDS, Kind, ReadOptions
from whycheck.reading.sources import EARLIER, SCHEMA, Origin, Source, open_source
from whycheck.tables.table import MAX_CLASSES


@dataclass(frozen=True, eq=False)
class Reading:
    """A table as it was read, with the decisions and notices on the way."""

    name: str
    frame: pd.DataFrame
    """Rows numbered from 0. It has the target, but no ids or dropped columns."""
    target: str | None
    notices: tuple[str, ...]
    columns: Sequence[Column]
    """With the ids."""
    decisions: Sequence[Decision]
    source: str
    place: Callable[[int], str]
    """Says where a row stands in the source."""


def read(source: Origin | Source, options: ReadOptions) -> Reading:
    """Read a file, a DataFrame or a named data set."""
    opened = open_source(source, options)
    return read_grid(opened.name, opened.grid(), options)


def read_grid(
    name: str,
    grid: Grid,
    options: ReadOptions,
    relevant: Collection[str] | None = None,
    *,
    may_be_text: bool = False,
) -> Reading:
    """Give each column of a grid its kind, and find the target.

    The features of a gold file have no target among them. Those that are `relevant`, or hold
    numbers, are never guessed to be ids. With `may_be_text`, an ambiguous column is read as text.
    """
    check_size(grid.source, *grid.cells.shape)
    if grid.cells.empty:
        raise InputError(f"{grid.source} has no {'rows' if grid.cells.shape[1] else 'columns'}.")
    kinds, dropped, given_target = _resolved(grid, options)
    if grid.weights and grid.weights not in (*kinds, *dropped):
        raise InputError(
            f"{grid.source} gives its rows weights, which are read as the column `{grid.weights}`. "
            "Name it in --drop to count each row once, or in --numeric to keep it as a column. "
            "`whycheck explain` can use it as --weights."
        )
    names = [name for name in grid.cells.columns if name not in dropped]
    usable = [name for name in names if kinds.get(name) != "id"]
    target, why_target = _find_target(grid, usable if relevant is None else [], given_target)
    orders = {_column(grid, name, "ordered"): order for name, order in options.ordered.items()}
    needed = {target, *(relevant or ())}
    wanted = [
        ColumnOptions(
            name,
            kinds.get(name),
            orders.get(name, ()),
            is_target=name == target,
            keep_case=options.keep_case,
            is_needed=name in needed,
            keeps_numbers=relevant is not None,
            may_be_text=may_be_text,
        )
        for name in names
    ]
    columns, about_cells = read_columns(grid, wanted, options)
    kept = [column for column in columns if column.kind != "id"]
    if not kept:
        raise InputError(
            f"{grid.source} has no columns left once ids and dropped columns are left out. "
            "Keep an id with --nominal or --numeric."
        )
    frame = pd.DataFrame({column.name: column.values for column in kept})
    frame.attrs[SCHEMA] = {"target": target, "kinds": {column.name: column.kind for column in kept}}
    notices = (
        *grid.notices,
        *_column_notices(grid, columns, target, is_gold=relevant is not None),
        *(notice for column in kept for notice in column.notices),
        *(_copies_of_target(frame, target) if target else ()),
    )
    about_target = Decision("target", target or "none", why_target, "--target")
    decisions = [*grid.decisions, *about_cells, about_target]
    if grid.saved_index is not None:
        decisions.append(Decision("saved index", "left out", "it has no name", "--names"))
    if dropped:
        decisions.append(Decision("dropped", listed(dropped), GIVEN, "--drop"))
    return Reading(name, frame, target, notices, columns, decisions, grid.source, grid.place)


def _resolved(grid: Grid, options: ReadOptions) -> tuple[dict[str, Kind], list[str], str | None]:
    """The kinds, dropped columns and target that were given, by their names in the table."""
    kinds: dict[str, Kind] = {}
    for kind in KINDS:
        for name in (_column(grid, name, kind) for name in getattr(options, kind)):
            if kinds.setdefault(name, kind) != kind:
                raise InputError(f"`{name}` is given as {kinds[name]} and as {kind}. Choose one.")
    dropped = [_column(grid, name, "drop") for name in options.drop]
    target = None if options.target is None else _column(grid, options.target, "target")
    if target is not None and (target in dropped or kinds.get(target) == "id"):
        raise InputError(f"`{target}` is the target, so it cannot be left out by --drop or --id.")
    return kinds, dropped, target


def _column(grid: Grid, name: str, option: str) -> str:
    columns = list(grid.cells.columns)
    if name in columns:
        return name
    hint = suggestion(name, columns)
    if not grid.has_header:
        hint = f"It has no header, so they are c1 to c{len(columns)} unless --names names them."
    raise InputError(f"--{option} names `{name}`, which is not a column of {grid.source}. {hint}")


def _column_notices(
    grid: Grid, columns: Sequence[Column], target: str | None, *, is_gold: bool
) -> Iterator[str]:
    """Name the columns that were left out, the constant ones, and numbers that may be codes."""
    if grid.saved_index is not None and not is_gold:
        yield f"Left out the unnamed first column of {grid.source} as a saved index."
    if ids := [each.name for each in columns if each.kind == "id" and each.reason != GIVEN]:
        yield id_notice(ids)
    constant, codes = [], []
    for column in columns:
        if is_gold or column.kind == "id" or column.name == target:
            continue
        values, is_settled = column.values, column.reason == GIVEN or column.name in grid.declared
        by_dtype = column.kind == "numeric" and not is_settled
        if values.nunique(dropna=False) == 1:
            constant.append(f"`{column.name}`")
        elif by_dtype and are_codes(values.dropna().unique(), values.count()):
            codes.append(f"`{column.name}`")
    if constant:
        yield f"Constant or empty in {grid.source}: {listed(constant)}."
    if codes:
        yield (
            f"Numeric by dtype, but with only a few whole values: {listed(codes)}. "
            "If these are codes, make them `category`, or name them in --nominal or --ordered."
        )


def id_notice(names: Sequence[str]) -> str:
    """Say that these columns were guessed to be ids."""
    return (
        f"Left out as {'an id' if len(names) == 1 else 'ids'}: {listed(f'`{n}`' for n in names)}. "
        "To keep a column, name it in --nominal or --numeric."
    )


def _find_target(grid: Grid, columns: Sequence[str], given: str | None) -> tuple[str | None, str]:
    """Find the target among the columns that the user has not left out, and say why it is."""
    if given is not None:
        return given, GIVEN
    if grid.target in columns:
        return grid.target, "declared by the source"
    # What an earlier reading left as an attribute stays one.
    settled = {name for name, declared in grid.declared.items() if declared.by == EARLIER}
    named = _named_like_a_target([name for name in columns if name not in settled])
    if len(named) == 1:
        return named[0], "its name"
    return None, f"it could be any of {listed(named)}" if named else "no name suggests one"


def _named_like_a_target(columns: Sequence[str]) -> list[str]:
    named = [name for name in columns if name.casefold() in TARGET_NAMES]
    # Beside an x, a y is a coordinate.
    if named or "x" in map(str.casefold, columns):
        return named
    return [name for name in columns if name.casefold() == "y"]


def learnable_column(reading: Reading) -> tuple[str, bool]:
    """Name the target, and tell whether it is a quantity. It must vary, and have no gaps."""
    if (name := reading.target) is None:
        raise _no_target(reading)
    column = reading.frame[name]
    count, is_quantity = column.nunique(), column.dtype.kind in "iuf"
    if count < 2 and not is_quantity:
        held = f"only one class, `{column.dropna().iloc[0]}`" if count else "no values"
        raise InputError(f"the target `{name}` has {held}. Name another with --target.")
    if count > MAX_CLASSES and not is_quantity:
        raise InputError(
            f"the target `{name}` has {count:,} classes, and the limit is {MAX_CLASSES}. "
            "Name another with --target."
        )
    if len(gaps := np.flatnonzero(column.isna())):
        fault, remedy = "missing", "Remove those rows, or give them a class."
        if is_quantity:
            fault, remedy = "missing or infinite", "Remove or fill those rows."
        raise InputError(
            f"the target `{name}` is {fault} in {counted(len(gaps), 'row')}, "
            f"first in {reading.place(gaps[0])}. {remedy}"
        )
    if count < 2:
        raise InputError(f"the target `{name}` has only one value. Name another with --target.")
    return name, is_quantity


def _no_target(reading: Reading) -> InputError:
    names = list(reading.frame.columns)
    # A target usually stands last or first.
    candidates = list(dict.fromkeys([*_named_like_a_target(names), names[-1], names[0]]))
    likely = [
        name
        for name, column in reading.frame[candidates].items()
        if column.dtype.kind in "if" or 2 <= column.nunique() <= MAX_CLASSES
    ]
    hint = f"Likely: {listed(likely)}" if likely else f"Its columns: {listed(names)}"
    return InputError(f"{reading.source} has no evident target. Name it with --target. {hint}.")


def _copies_of_target(frame: pd.DataFrame, target: str) -> Iterator[str]:
    """Give a notice for each column that is the target under other labels."""
    known = frame[frame[target].notna()]
    # Codes in the order of first sight are equal exactly where two columns split the rows alike.
    classes, levels = pd.factorize(known[target])
    by_chance = len(known) < 10 or 2 * len(levels) > len(known)
    for name in frame.columns.drop(target) if len(levels) > 1 else ():
        is_alike = np.array_equal(pd.factorize(known[name], use_na_sentinel=False)[0], classes)
        if is_alike and (not by_chance or known[name].tolist() == known[target].tolist()):
            yield (
                f"`{name}` is a copy of the target `{target}`, so a model needs nothing else. "
                "Leave it out with --drop."
            )


@preserve_global_state
@show_progress("Reading")
def read_table(
    source: str | PathLike[str] | pd.DataFrame,
    *,
    target: str | None = None,
    header: bool | None = None,
    names: Sequence[str] | None = None,
    skip: int | None = None,
    separator: str | None = None,
    charset: str | None = None,
    decimal: Literal[".", ","] | None = None,
    sheet: str | None = None,
    na: Sequence[str | float] | None = None,
    nominal: Sequence[str] | None = None,
    ordered: Sequence[str] | Mapping[str, Sequence[str | int] | None] | None = None,
    boolean: Sequence[str] | None = None,
    numeric: Sequence[str] | None = None,
    id: Sequence[str] | None = None,
    drop: Sequence[str] | None = None,
    keep_case: bool | None = None,
) -> pd.DataFrame:
    """Read a table, with categories as `category`. Each option overrides a guess.

    A table that could be read in two ways raises an `InputError` that names the option to choose
    with. What was left out is a `Notice` warning. The frame remembers its target and the kind of
    each column, so whycheck's other functions need no options to read it again.

    Args:
        source: A file, a pandas or polars DataFrame, an Arrow table, the name of an embedded data
            set, or `"openml:ID"`.
        target: The column to predict.
        header: Whether the first line names the columns.
        names: A name for every column, in place of the header's or of c1, c2, ...
        skip: Lines to skip above the table. With it, no other line is left out as a title, units,
            totals or a footnote.
        separator: One character, or `"tab"` or `"space"`.
        charset: The text encoding, such as `"cp1250"`.
        decimal: The decimal mark. The other mark may then separate thousands.
        sheet: The sheet of a workbook.
        na: What stands for a missing value, besides an empty cell. It replaces the usual list.
        nominal: Columns of categories with no order.
        ordered: Columns of ordered categories, or each column's levels from low to high. Without
            levels, their natural order is used, or else the declared or alphabetical one.
        boolean: Columns of two levels, false and true.
        numeric: Columns of quantities.
        id: Columns that identify rows, which are left out.
        drop: Other columns to leave out.
        keep_case: Whether text stays as it is spelled, so that `Yes`, `yes` and `NA` are levels.

    Returns:
        A DataFrame of `category`, `bool`, `int64` and `float64` columns.

    Example:
        >>> wc.read_table("breast-cancer")["tumor-size"].cat.categories[:3].tolist()
        ['0-4', '5-9', '10-14']
    """
    options = {name: value for name, value in locals().items() if name != "source"}
    reading = read(source, ReadOptions.of(options))
    for notice in reading.notices:
        notify(notice)
    if isinstance(source, pd.DataFrame):
        return reading.frame.set_axis(source.index)
    return reading.frame
