"""What every format is read into: a grid of cells, and what the source says about them."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from whycheck._arrays import Floats
from whycheck._errors import InputError, shortened
from whycheck.reading.numbers import marks_shown, parse_number
from whycheck.reading.options import Kind

MAX_ROWS = 2_000_000
MAX_WIDTH = 2_000
MAX_CELLS = 30_000_000
GIVEN = "as given"

Record = tuple[int, list[str]]
"""The number of a line in a text file, or of a row in a sheet, and its cells."""
IsHeader = Callable[[list[str]], bool]
"""Recognises a header by its names, for files that must have certain columns."""


@dataclass(frozen=True)
class Decision:
    """One choice made in reading, as `inspect` shows it."""

    aspect: str
    choice: str
    reason: str
    flag: str = ""
    """The option that overrides it."""


@dataclass(frozen=True)
class Declared:
    """The kind and levels that a source declares for a column."""

    kind: Kind
    by: str
    levels: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Grid:
    """A table's cells under their column names, before any column is given a kind."""

    source: str
    cells: pd.DataFrame
    """Trimmed text, unless `typed`. The index says where each row stands in the source."""
    unit: str = "line"
    saved_index: list[str] | None = None
    """The unnamed first column that pandas and R write."""
    has_header: bool = True
    typed: bool = False
    """Whether the cells keep the dtypes of a DataFrame."""
    marks_missing: bool = False
    """Whether the format has its own mark for a missing cell, so that the text NA is a value."""
    weights: str | None = None
    """The column that the source declares to hold the rows' weights."""
    declared: Mapping[str, Declared] = field(default_factory=dict)
    target: str | None = None
    decimal: str | None = None
    """The decimal mark, where the format or the user has fixed it."""
    has_floats: bool = False
    """Whether some cells were stored as fractions, which shows what a point in a number means."""
    decisions: tuple[Decision, ...] = ()
    notices: tuple[str, ...] = ()

    def place(self, position: int) -> str:
        """Where a row stands, for a message: `data.csv, line 7`."""
        return f"{self.source}, {self.unit} {self.cells.index[position]}"

    def after(self, *decisions: Decision, notices: Sequence[str] = ()) -> Self:
        """A copy that starts with the decisions and notices of an earlier step."""
        return replace(
            self, decisions=(*decisions, *self.decisions), notices=(*notices, *self.notices)
        )

    def as_text(self) -> Self:
        """A copy in which every cell is text, as Python prints it."""
        if not self.typed:
            return self
        texts = {name: [str(cell).strip() for cell in each] for name, each in self.cells.items()}
        return replace(self, cells=pd.DataFrame(texts, dtype=object), typed=False)

    def renamed(self, names: Sequence[str]) -> Self:
        """A copy with the column names of `--names`."""
        if len(names) != (width := self.cells.shape[1]):
            raise InputError(
                f"--names gives {len(names):,}, but {self.source} has {width:,} columns."
            )
        check_names(names, self.source)
        new = dict(zip(self.cells.columns, names, strict=True))
        return replace(
            self,
            cells=self.cells.set_axis(list(names), axis=1),
            has_header=True,
            declared={new[old]: kind for old, kind in self.declared.items()},
            target=self.target and new[self.target],
            weights=self.weights and new[self.weights],
        )


def reason_for(option: object, guess: str) -> str:
    """The reason for a decision: that of the guess, unless the user set the option."""
    return guess if option is None else GIVEN


def numbered_names(count: int) -> list[str]:
    return [f"c{number + 1}" for number in range(count)]


def check_size(source: str, rows: int, columns: int) -> None:
    for count, most, noun in (
        (columns, MAX_WIDTH, "columns"),
        (rows, MAX_ROWS, "rows"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > most:
            raise InputError(f"{source} has more than the limit of {most:,} {noun}. Use a part.")


def without_saved_index(cells: pd.DataFrame) -> tuple[pd.DataFrame, list[str] | None]:
    """Split off the unnamed columns that pandas adds, one each time a file is read and saved.

    The labels returned are those of the oldest, which stands last.
    """
    saved_index = None
    while len(cells.columns) and re.fullmatch(r"(Unnamed: 0(\.\d+)?)?", cells.columns[0]):
        saved_index, cells = [str(cell).strip() for cell in cells.iloc[:, 0]], cells.iloc[:, 1:]
    return cells, saved_index


def check_names(names: Sequence[str], source: str) -> None:
    if "" in names:
        raise InputError(
            f"{source} has a column with values but no name, at position {names.index('') + 1}. "
            "Name or remove it."
        )
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(
                f"{source} has {count} columns named `{shortened(name)}`. Rename or remove one."
            )


def read_numbers(grid: Grid, columns: list[str]) -> Floats:
    """Read these columns as finite numbers. An error names the first cell that is not one."""
    chosen = grid.cells[columns]
    if all(dtype.kind in "iuf" for dtype in chosen.dtypes):
        typed = chosen.to_numpy(np.float64, na_value=np.nan)
        if np.isfinite(typed).all():
            return typed
    cells = replace(grid, cells=chosen).as_text().cells.to_numpy()
    positions, texts = pd.factorize(cells.ravel())
    values = np.array([parse_number(text) for text in texts])

    def refuse(text: str, problem: str) -> InputError:
        row, column = np.argwhere(cells == text)[0]
        shown = f"`{shortened(text)}`" if text else "an empty cell"
        return InputError(f"{grid.place(row)}, column `{columns[column]}`: {shown} {problem}")

    if np.isnan(values).any():
        raise refuse(
            texts[np.isnan(values)][0],
            "is not a finite number. Every cell here must be a number, or true or false.",
        )
    with_comma = [text for text in texts if "," in text]
    with_point = [text for text in texts if "." in text]
    if with_comma and with_point:
        raise refuse(
            with_comma[0],
            f"has a comma, while `{with_point[0]}` has a point. "
            "Use one decimal mark, and no thousands separator.",
        )
    if with_comma and not marks_shown(with_comma):
        raise refuse(
            with_comma[0],
            "may have a decimal comma or a thousands separator. "
            "Use decimal points, and no thousands separator.",
        )
    return values[positions].reshape(cells.shape)
