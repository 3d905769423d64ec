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
        places = [
            (row, n) for row, search in enumerate(searches) for n in range(len(search.options))
        ]
        owners, numbers = np.array(places, dtype=np.int64).reshape(-1, 2).T
        options = [option for search in searches for option in search.options]
        changed = np.array([option.row for option in options], dtype=np.int32).reshape(
            -1, found.rows.shape[1]
        )
        return cls(
            found.rows,
            owners,
            numbers,
            changed,
            found.becomes,
            [option.stretches for option in options],
        )

    def by_change(self, labels: Labels) -> pd.DataFrame:
        """Make a line for each column of each change."""
        lines = sorted(self._lines(labels), key=lambda line: line[:2])
        cells = np.fromiter(chain.from_iterable(lines), object).reshape(-1, 7).T
        change, place = cells[:2].astype(np.int64)
        old, new, low, high, has_room = (pd.Series(column, dtype=object) for column in cells[2:])
        columns = {
            "row": labels.index.to_flat_index()[self.owners[change]],
            "option": self.numbers[change],
            "attribute": pd.Index([*labels.columns.values()], tupleize_cols=False)[place],
            "old": old,
            "new": new,
            "becomes": labels.classes(self.becomes[change], "becomes"),
        }
        return ExactFrame(
            columns | {"low": low, "high": high, "has_room": has_room.astype("boolean")}
        )

    def _lines(self, labels: Labels) -> Iterator[tuple[Any, ...]]:
        """Yield a change, the place of a column, its old and new value, and its interval."""
        before, places = self.rows[self.owners], list(labels.columns)
        for position in np.flatnonzero((self.changed != before).any(axis=0)).tolist():
            attribute = labels.table.attributes[position]
            for name, levels in zip(attribute.columns, attribute.arrays, strict=True):
                old, new, values = before[:, position], self.changed[:, position], attribute.objects
                is_moved = old != new
                if attribute.columns[1:]:
                    codes, values = (
                        code_levels(attribute.levels[[name]])[1],
                        attribute.levels[name].to_numpy(object),
                    )
                    is_moved = codes[old] != codes[new]
                for change in np.flatnonzero(is_moved).tolist():
                    value, stretch = values[new[change]], self.stretches[change].get(position)
                    is_number = number_dtype(levels.dtype) is not None and not pd.isna(value)
                    interval = _interval(value, stretch) if is_number else (None, None, None)
                    yield change, places.index(name), values[old[change]], value, *interval

    def by_cell(self, labels: Labels) -> dict[str, Any]:
        """Make four columns for each option, with a line for each attribute of each row."""
        values, becomes = labels.values(self.changed), labels.classes(self.becomes, "becomes")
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
