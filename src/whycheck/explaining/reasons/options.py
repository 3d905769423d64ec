"""The changes of all rows, as tables in the user's own terms."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Indices
from whycheck.explaining.labels import ExactFrame, Labels
from whycheck.explaining.reasons.searches import Searched
from whycheck.proofs.changes import Changes
from whycheck.proofs.room import Stretch
from whycheck.tables.intervals import number_dtype
from whycheck.tables.table import code_levels


class Options(NamedTuple):
    """The changes of all rows, one after another."""

    rows: Codes
    """The rows that were asked about."""
    owners: Indices
    """For each change, the position of its row."""
    numbers: Indices
    """Its place among that row's changes."""
    changed: Codes
    becomes: Indices
    stretches: list[dict[int, Stretch]]

    @classmethod
    def of(cls, found: Searched[Any], searches: list[Changes]) -> Self:
        options = [option for search in searches for option in search.options]
        counts = [len(search.options) for search in searches]
        owners = np.repeat(np.arange(len(counts)), counts)
        numbers = np.arange(len(owners)) - owners.searchsorted(owners)
        changed = np.vstack([found.rows[:0], *(option.row for option in options)])
        stretches = [option.stretches for option in options]
        return cls(found.rows, owners, numbers, changed, found.becomes, stretches)

    def by_change(self, labels: Labels) -> pd.DataFrame:
        """Make a line for each column of each change."""
        lines = sorted(self._lines(labels), key=lambda line: line[:2])
        cells = np.fromiter(chain.from_iterable(lines), object).reshape(-1, 7).T
        (change, place), has_room = cells[:2].astype(np.int64), cells[6]
        # One index for all, so that pandas has nothing to align.
        index = pd.RangeIndex(len(lines))
        old, new, low, high = (pd.Series(column, index, object) for column in cells[2:6])
        columns = {
            "row": labels.index.to_flat_index().take(self.owners[change]),
            "option": self.numbers[change],
            "attribute": labels.columns.array.take(place),
            "old": old,
            "new": new,
            "becomes": labels.classes(self.becomes[change]),
            "low": low,
            "high": high,
            "has_room": pd.arrays.BooleanArray(has_room.astype(bool), pd.isna(has_room)),
        }
        return ExactFrame(columns, index, copy=False)

    def _lines(self, labels: Labels) -> Iterator[tuple[Any, ...]]:
        """Yield a change, the place of a column, its old and new value, and its interval."""
        before = self.rows[self.owners]
        for position in np.flatnonzero((self.changed != before).any(axis=0)).tolist():
            attribute = labels.table.attributes[position]
            old, new = before[:, position], self.changed[:, position]
            for name, levels in zip(attribute.columns, attribute.arrays, strict=True):
                values, is_moved = attribute.objects, old != new
                if attribute.columns[1:]:
                    _, codes = code_levels(attribute.levels[[name]])
                    values = attribute.levels[name].to_numpy(object)
                    is_moved = codes[old] != codes[new]
                for change in np.flatnonzero(is_moved).tolist():
                    value, stretch = values[new[change]], self.stretches[change].get(position)
                    is_number = number_dtype(levels.dtype) is not None and not pd.isna(value)
                    interval = _interval(value, stretch) if is_number else (None, None, None)
                    yield change, labels.places[name], values[old[change]], value, *interval

    def by_cell(self, labels: Labels) -> dict[str, Any]:
        """Make four columns for each option, with a line for each attribute of each row."""
        values, becomes = labels.values(self.changed), labels.classes(self.becomes)
        names = labels.table.to_names(self.changed)[:, labels.order]
        # An empty cell says that the attribute stays as it is.
        values = np.where(pd.isna(values), names, values)
        values[values == ""] = '""'
        change, moved = np.nonzero((self.changed != self.rows[self.owners])[:, labels.order])
        ends = np.full((len(change), 2), None, dtype=object)
        for line, (option, place) in enumerate(zip(change, moved, strict=True)):
            if stretch := self.stretches[option].get(labels.order[place]):
                ends[line] = _interval(values[option, place], stretch)[:2]
        contents = {"new": values[change, moved], "becomes": becomes.to_numpy()[change]}
        contents, columns = contents | {"low": ends[:, 0], "high": ends[:, 1]}, {}
        for number in np.unique(self.numbers):
            chosen = self.numbers[change] == number
            for name, cells in contents.items():
                column = np.full(self.rows.shape, None, dtype=object)
                column[self.owners[change[chosen]], moved[chosen]] = cells[chosen]
                columns[f"{name}_{number}"] = pd.Series(column.ravel(), dtype=object)
        return columns


def _interval(new: Any, stretch: Stretch | None) -> tuple[Any, Any, bool | None]:
    """Return the lowest and the highest number that is proven to do, and whether that is room."""
    if stretch is None:
        return new, new, None
    end = stretch.end if np.isinf(stretch.end) else type(new)(stretch.end)
    return min(new, end), max(new, end), stretch.has_room
