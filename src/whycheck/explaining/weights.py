"""Takes the weights of a background's rows in the forms that users give, and checks them."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whycheck._arrays import Floats
from whycheck._errors import InputError, counted, listed, shortened, suggestion
from whycheck.parsing.frames import fitted_names
from whycheck.reading.grid import Grid
from whycheck.reading.options import ReadOptions
from whycheck.reading.sources import open_source
from whycheck.reading.table import read_grid


def weights_column(weights: Any, background: pd.DataFrame, model: Any) -> Hashable | None:
    """The label of the background's column that `weights` names, or None if it is no name."""
    if not isinstance(weights, str | int | np.integer):
        return None
    labels = {str(label): label for label in background.columns}
    if (name := str(weights)) not in labels:
        raise InputError(
            f"`weights` names `{shortened(name)}`, which is not a column of the background. "
            + suggestion(name, labels)
        )
    if name in (fitted_names(model) or ()):
        raise InputError(
            f"the model was fitted on `{name}`, but a column of weights is withheld from it. "
            f"To use it as both, pass `weights=background[{labels[name]!r}]`."
        )
    return labels[name]


def require_column(grid: Grid, name: str, flag: str) -> None:
    if name not in grid.cells.columns:
        raise InputError(
            f"{flag} names `{shortened(name)}`, which is not a column of {grid.source}. "
            + suggestion(name, grid.cells.columns)
        )


def weights_in_file(path: Path, name: str, options: ReadOptions) -> Floats:
    """The checked weights in a column of a file."""
    source = open_source(path, options)
    grid = source.grid()
    require_column(grid, name, "--weights")
    if name == options.target:
        raise InputError(f"`{name}` is the target, so it cannot hold the weights too.")
    others = tuple(grid.cells.columns.drop(name))
    alone = ReadOptions(numeric=(name,), drop=others, **options.pick("decimal", "na"))
    column = read_grid(source.name, grid, alone).frame[name]
    return checked_weights(column, column.index)


def checked_weights(weights: Any, index: pd.Index) -> Floats:
    """A weight from 0 to 1 for each row of a background that has this index."""
    if isinstance(weights, pd.Series):
        weights = _aligned(weights, index)
    if (shape := np.asarray(weights, dtype=object).shape) != index.shape:
        held = f"{shape[0]:,} values" if len(shape) == 1 else f"shape {shape}"
        raise InputError(
            f"`weights` must have one number for each of the background's "
            f"{counted(len(index), 'row')}, or name one of its columns, but it has {held}."
        )
    given = pd.Series(np.asarray(weights))
    numbers = pd.to_numeric(given.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
    for fault, is_wrong in (
        ("missing", given.isna().to_numpy()),
        ("not a number", np.isnan(numbers)),
        ("infinite", np.isinf(numbers)),
        ("negative", numbers < 0),
    ):
        if is_wrong.any():
            raise InputError(
                f"the weight is {fault} in {counted(is_wrong.sum(), 'row')} of the background, "
                f"first in row {index[is_wrong][0]}. Give each row a weight of 0 or more."
            )
    if not numbers.any():
        raise InputError("every weight is 0, so the background has no rows to compare with.")
    # Only their ratios matter, and their sum must not overflow.
    return np.asarray(numbers / numbers.max())


def _aligned(weights: "pd.Series[Any]", index: pd.Index) -> "pd.Series[Any]":
    if weights.index.equals(index):
        return weights
    by_position = "To match them by position, pass `weights.to_numpy()`."
    if not weights.index.is_unique:
        raise InputError(
            f"the index of `weights` repeats labels, and is not the background's. {by_position}"
        )
    places = weights.index.get_indexer(index)
    if (places < 0).any():
        raise InputError(
            f"the index of `weights` lacks the background's rows {listed(index[places < 0], 5)}. "
            + by_position
        )
    return weights.iloc[places]
