"""The ways in which a file's columns may have been read for a model's training."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whycheck.reading.grid import Grid
from whycheck.reading.options import KINDS, ReadOptions

WITHOUT_GAPS = "text without gaps"
"""The spelling for a model that records a level such as `?` or the empty text."""
_NUMBERS_SEEN = 200
_TRUTHS = {"false": False, "true": True}


@dataclass(frozen=True, eq=False)
class Spellings:
    """A spelling's name begins with the choice of `--cells` that stands for it."""

    path: Path
    grid: Grid
    features: pd.DataFrame
    """As `inspect` shows them."""
    options: ReadOptions

    @cached_property
    def readings(self) -> dict[str, pd.DataFrame]:
        """The whole file in each spelling but text, the likeliest first."""
        readings = {"inspect": self._inspected}
        if booleans := self._booleans():
            readings["inspect with bool"] = self._inspected.assign(**booleans)
        # pandas would not heed a flag about the whole file, such as --na.
        if self.options.changed(but={"target", "drop", "cells", *KINDS}):
            return readings
        if (theirs := self._by_pandas()) is None:
            return readings
        flagged = self._inspected.columns.intersection(pd.Index(self.options.columns()))
        theirs = theirs.assign(**{name: self._inspected[name] for name in flagged})
        return {"pandas": theirs, **readings}

    @cached_property
    def may_be_levels(self) -> list[str]:
        """The columns of categories or of whole numbers, which may be codes."""
        return [
            str(name)
            for name, column in self.features.items()
            if column.dtype == "category" or not (column.dropna() % 1).any()
        ]

    def text(self, name: str) -> "pd.Series[Any]":
        """Return a column as it is written, with its gaps."""
        return self._written(name).where(self._inspected[name].notna())

    def of_column(self, name: str, *, with_text: bool) -> dict[str, "pd.Series[Any]"]:
        """Return a column in each spelling, the likeliest first."""
        spellings = {cells: frame[name] for cells, frame in self.readings.items()}
        if (single := _as_single(self._inspected[name])) is not None:
            spellings["float32"] = single
        if with_text:
            spellings |= {"text": self.text(name), WITHOUT_GAPS: self._written(name)}
        return spellings

    def _written(self, name: str) -> "pd.Series[Any]":
        return self.grid.cells[name].astype(object).map(str).set_axis(self.features.index)

    @cached_property
    def _inspected(self) -> pd.DataFrame:
        """In plain dtypes, but for the orders that the user gave, which a booster may lack."""
        ordered = {name for name, order in self.options.ordered.items() if order}
        return pd.DataFrame(
            {
                name: column if name in ordered else pd.Series(column.tolist())
                for name, column in self.features.items()
            }
        )

    def _booleans(self) -> dict[str, "pd.Series[Any]"]:
        """Return the columns of the words true and false, as pandas would read them."""
        booleans = {}
        for name, column in self.features.select_dtypes("category").items():
            truths = {level: _TRUTHS.get(str(level).casefold()) for level in column.cat.categories}
            if None not in truths.values() and any(isinstance(level, str) for level in truths):
                booleans[str(name)] = pd.Series(column.astype(object).map(truths).tolist())
        return booleans

    def _by_pandas(self) -> pd.DataFrame | None:
        """Return the file as pandas reads it, or None if that finds other rows or columns."""
        if self.grid.typed:
            return self.grid.cells[self.features.columns].set_axis(self.features.index)
        for separator in ",;\t" if self.path.is_file() else ():
            with suppress(Exception):
                frame = pd.read_csv(self.path, sep=separator, low_memory=False)
                frame = frame[self.features.columns]
                return frame if len(frame) == len(self.features) else None
        return None


def _as_single(column: "pd.Series[Any]") -> "pd.Series[Any] | None":
    """Return the column's numbers as float32 held them, if it was written from that dtype."""
    if column.dtype != np.float64:
        return None
    some = column[np.isfinite(column) & (column.abs() < np.finfo(np.float32).max)][:_NUMBERS_SEEN]
    is_shortest = all(float(str(np.float32(number))) == number for number in some)
    # Up to seven digits, any number may pass for one.
    is_long = any(float(f"{number:.7g}") != number for number in some)
    return column.astype(np.float32).astype(np.float64) if is_shortest and is_long else None


def is_same(first: "pd.Series[Any]", second: "pd.Series[Any]") -> bool:
    """Tell whether two spellings of a column hold the same values, of the same kind."""
    if first.dtype == second.dtype == np.float64:
        # pandas' parser may be off in the last digit.
        return bool(np.allclose(first, second, 1e-14, 0, equal_nan=True))
    is_alike = first.dtype.kind == second.dtype.kind
    return is_alike and first.astype(object).equals(second.astype(object))
