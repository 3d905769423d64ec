"""An estimator's input columns as functions of attributes, found by watching them move."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask, batches
from whycheck._errors import NotSupported

CELLS_PER_BATCH = 2**21
_MOST_CELLS = 2**30


@dataclass(frozen=True, eq=False)
class Columns:
    """Finds the attribute behind each column, and the column's value at each of its levels.

    Each column that is not `given` must depend on one attribute at most. Unlike in an `Encoding`,
    values may be missing, and there may be any number of columns.
    """

    numbers: Callable[[Codes], Floats]
    """Rows x columns."""
    sizes: Indices
    given: Mapping[int, tuple[int, Floats]] = field(default_factory=dict)
    """The columns whose attribute and values are known without watching."""
    derived: int = 0
    """How many of the last attributes are derived from the others. `numbers` does not take them."""

    def traced(self, wanted: Indices) -> Iterator[tuple[int, int, Floats]]:
        """Each wanted column, its attribute and its values. A constant goes to the first."""
        is_given = np.isin(wanted, list(self.given))
        if not is_given.all():
            plain = Columns(self.numbers, self.sizes[: len(self.sizes) - self.derived])
            yield from plain._watched(wanted[~is_given])
        yield from ((column, *self.given[column]) for column in wanted[is_given].tolist())

    def _watched(self, wanted: Indices) -> Iterator[tuple[int, int, Floats]]:
        first = self.numbers(self._at(np.zeros(1, dtype=np.int64)))[0]
        if self.sizes.max() * len(first) > _MOST_CELLS:
            raise NotSupported("its encoding has too many levels and columns to trace")
        usual, moved_at = first[wanted], np.zeros(len(wanted), dtype=np.int64)
        pieces: defaultdict[int, list[tuple[slice, Floats]]] = defaultdict(list)
        # Every attribute goes through its levels at once. Only what moves is kept.
        for batch in batches(self.sizes.max(), len(first), CELLS_PER_BATCH):
            found = self.numbers(self._at(np.arange(batch.start, batch.stop)))[:, wanted]
            moved = _differ(found, usual)
            for column in np.flatnonzero(moved.any(axis=0)).tolist():
                pieces[column].append((batch, found[:, column].copy()))
                moved_at[column] = batch.start + moved[:, column].argmax()
        for column, owner in enumerate(self._owners(wanted, moved_at, first).tolist()):
            values = np.full(self.sizes[owner], usual[column])
            for batch, piece in pieces.pop(column, ()):
                values[batch] = piece[: len(values[batch])]
            yield int(wanted[column]), owner, values

    def _at(self, levels: Indices) -> Codes:
        """Rows with every attribute at that level, or at its first if it has too few."""
        return np.where(levels[:, None] < self.sizes, levels[:, None], 0).astype(np.int32)

    def _owners(self, wanted: Indices, moved_at: Indices, first: Floats) -> Indices:
        """Learns each owner's position bit by bit, by moving only the attributes with that bit."""
        levels, witness = np.unique(moved_at, return_inverse=True)
        bits = 1 << np.arange(len(self.sizes).bit_length())
        has_bit = (np.arange(len(self.sizes)) & bits[:, None]) > 0
        owners = np.zeros(len(wanted), dtype=np.int64)
        for batch in batches(len(levels), len(bits) * len(first), CELLS_PER_BATCH):
            rows = self._at(levels[batch])[:, None] * has_bit
            found = self.numbers(rows.reshape(-1, len(self.sizes))).reshape(*rows.shape[:2], -1)
            own = np.flatnonzero((batch.start <= witness) & (witness < batch.stop))
            seen = found[witness[own] - batch.start, :, wanted[own]]
            owners[own] = _differ(seen, first[wanted[own], None]) @ bits
        return owners


def _differ(values: Floats, others: Floats) -> Mask:
    return np.asarray((values != others) & ~(np.isnan(values) & np.isnan(others)))


def as_numbers(inputs: Any, dtype: type = np.float64) -> Floats:
    """A frame, an array or a sparse matrix as floats, rounded to `dtype`, with NaN for gaps."""
    if hasattr(inputs, "toarray"):
        inputs = inputs.toarray()
    elif hasattr(inputs, "iloc"):
        inputs = inputs.to_numpy(dtype, na_value=np.nan)
    return np.asarray(inputs, dtype=dtype).astype(np.float64, copy=False)
