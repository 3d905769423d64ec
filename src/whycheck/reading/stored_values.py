"""Reads attributions as people store them: in arrays, frames, shap's objects and files."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Floats
from whycheck._errors import InputError, listed
from whycheck.reading.grid import Grid, read_numbers
from whycheck.reading.numbers import is_number
from whycheck.reading.options import ReadOptions
from whycheck.reading.sources import as_pandas, open_source, stored_array

ROW = "row"
_BASE = re.compile(r"\(?(bias(term)?|intercept|base(line)?|(base|expected)[ _.]?values?)\)?", re.I)
_NUMBERED = re.compile(r"(?:# )?(?:[a-z]|col|column|feature)?[ _.]?(\d+)", re.I)

Choose = Callable[[list[str]], Collection[str]]
"""From a table's column names to those that belong to the model's attributes."""


@dataclass(frozen=True, eq=False)
class StoredValues:
    source: str
    values: Floats
    """As they were stored, with two axes or three."""
    names: list[str] | None = None
    """The names of the columns, unless they go by position."""
    base: Floats | None = None
    """Base values that were stored apart from the attributions."""
    labels: list[str] | None = None
    """The rows' labels, from an index or a column `row`."""
    has_row_column: bool = False
    unused: tuple[str, ...] = ()
    """The columns that are neither attributions nor any of the above."""
    notices: tuple[str, ...] = ()


def read_stored(origin: Any, choose: Choose) -> StoredValues:
    """The numbers in any of the forms that `verify` takes. All are finite."""
    if isinstance(origin, str | PathLike):
        path = Path(origin).expanduser()
        if (array := stored_array(path)) is not None:
            return StoredValues(path.name, _as_array(array, path.name))
        grid = open_source(path, ReadOptions()).grid(lambda cells: _is_header(cells, choose))
        return _from_grid(grid, choose)
    if hasattr(origin, "to_shap"):
        # whycheck's own result.
        origin = origin.values
    source, origin = "the table of attributions", as_pandas(origin)
    if isinstance(origin, pd.Series):
        origin = origin.to_frame().T.reset_index(drop=True)
    if isinstance(origin, pd.DataFrame):
        grid = open_source(origin, ReadOptions()).grid()
        labels = grid.saved_index or list(map(str, origin.index))
        return _from_grid(replace(grid, source=source, saved_index=labels), choose)
    if hasattr(origin, "base_values"):
        return _from_explanation(origin, choose)
    source = "the array of attributions"
    return StoredValues(source, _as_array(origin, source))


def _is_header(cells: list[str], choose: Choose) -> bool:
    names = [cell for cell in cells if cell]
    words = [name for name in names if not is_number(name)]
    return _are_numbered(_without_base(names)) or (len(words) > 1 and bool(choose(words)))


def _without_base(names: list[str]) -> list[str]:
    return [name for name in names if not _BASE.fullmatch(name)]


def _are_numbered(names: list[str]) -> bool:
    """Whether the names only count the columns, as 0, 1, 2 or V1, V2, V3 do."""
    numbers = [int(found[1]) if (found := _NUMBERED.fullmatch(name)) else None for name in names]
    return len(names) > 1 and any(numbers == [*range(n, n + len(names))] for n in (0, 1))


def _from_explanation(explanation: Any, choose: Choose) -> StoredValues:
    source = "the Explanation"
    values, base = _as_array(explanation.values, source), explanation.base_values
    if np.ndim(explanation.values) == 2 and np.ndim(explanation.data) == 1:
        # One row of several classes.
        values = values[None]
    base = None if base is None else _as_array(np.atleast_1d(base), f"the base of {source}")
    names = [] if explanation.feature_names is None else list(map(str, explanation.feature_names))
    chosen = choose(names)
    if len(names) != values.shape[1] or (_are_numbered(names) and len(chosen) < len(names)):
        return StoredValues(source, values, base=base)
    used = [position for position, name in enumerate(names) if name in chosen]
    unused = tuple(name for name in names if name not in chosen)
    return StoredValues(source, values[:, used], [names[n] for n in used], base, unused=unused)


def _from_grid(grid: Grid, choose: Choose) -> StoredValues:
    header = list(grid.cells.columns)
    if grid.cells.empty:
        raise InputError(f"{grid.source} is empty.")
    if not grid.has_header and not any(map(is_number, first := list(grid.cells.iloc[0]))):
        return StoredValues(grid.source, np.empty((0, 0)), [], unused=tuple(first))
    chosen = choose(header) if grid.has_header else ()
    spare = [name for name in header if name not in chosen]
    bases = [name for name in spare if _BASE.fullmatch(name)][:1]
    numbering = [name for name in spare if name.casefold() == ROW][:1]
    others = [name for name in header if name not in (*bases, *numbering)]
    by_position = _are_numbered(others) and len(chosen) < len(others) - 1
    by_position = by_position or not grid.has_header
    used = others if by_position else [name for name in others if name in chosen]
    return StoredValues(
        grid.source,
        read_numbers(grid, used),
        None if by_position else used,
        read_numbers(grid, bases) if bases else None,
        [str(cell) for cell in grid.cells[numbering[0]]] if numbering else grid.saved_index,
        has_row_column=bool(numbering),
        unused=tuple(name for name in others if name not in used),
        notices=grid.notices,
    )


def _as_array(origin: Any, source: str) -> Floats:
    """An array, a sparse matrix or a list of either as floats. A flat array is one row."""

    def dense(each: Any) -> Any:
        return each.toarray() if hasattr(each, "toarray") else each

    try:
        array = np.asarray([*map(dense, origin)] if isinstance(origin, list) else dense(origin))
    except ValueError:
        raise InputError(f"the parts of {source} differ in shape.") from None
    if array.dtype.kind not in "iuf" or not array.ndim:
        held = f"an array of {array.dtype}" if array.ndim else type(origin).__name__
        raise InputError(
            "attributions must be numbers, in an array, a DataFrame, a shap.Explanation or a "
            f"file, not {held}."
        )
    if array.ndim > 3 or not array.size:
        raise InputError(
            f"{source} has the shape {array.shape}. It needs rows and columns, and may have an "
            "axis for classes."
        )
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0]
        raise InputError(
            f"{source} holds {array[tuple(place)]} at [{listed(place)}]. Every value must be a "
            "finite number."
        )
    return np.atleast_2d(array).astype(np.float64)
