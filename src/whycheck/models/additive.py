"""A sum of one term for each attribute, as in a linear model or a network's first layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask, compiled


@dataclass(frozen=True, eq=False)
class Additive:
    starts: Indices
    """Where each attribute's levels start."""
    values: Floats
    """All the attributes' levels x outputs."""

    @classmethod
    def of(cls, by_attribute: Sequence[Floats]) -> Self:
        return cls(np.cumsum([0, *map(len, by_attribute[:-1])]), np.concatenate(by_attribute))

    @property
    def outputs(self) -> int:
        return int(self.values.shape[1])

    @property
    def steps_per_row(self) -> float:
        return float(len(self.starts) * self.outputs)

    def at(self, rows: Codes) -> Floats:
        """Rows x outputs."""
        return _summed(np.ascontiguousarray(rows), self.starts, self.values)

    walk = at

    @property
    def used(self) -> Mask:
        """The attributes that can move an output."""
        least, most = self._ranges()
        return np.asarray((least < most).any(axis=1))

    def times(self, matrix: Floats) -> "Additive":
        """Return the sum whose outputs are this one's times the matrix."""
        return Additive(self.starts, self.values @ matrix)

    def ranges(self) -> Floats:
        """Return the least of each output, and then the most."""
        return np.asarray(np.sum(self._ranges(), axis=1))

    def _ranges(self) -> list[Floats]:
        return [end.reduceat(self.values, self.starts) for end in (np.minimum, np.maximum)]

    def probes(self, rows: Codes, rng: np.random.Generator) -> Codes:
        """As many rows of random levels, among which rare ones are as likely as any."""
        sizes = np.diff(self.starts, append=len(self.values))
        return rng.integers(sizes, size=rows.shape, dtype=np.int32)


@compiled
def _summed(rows: Codes, starts: Indices, terms: Floats) -> Floats:
    """`terms[starts + rows].sum(axis=1)`"""
    sums = np.zeros((len(rows), terms.shape[1]))
    for row in range(len(rows)):
        for attribute in range(rows.shape[1]):
            level = np.uint64(starts[attribute] + rows[row, attribute])
            for unit in range(terms.shape[1]):
                sums[row, unit] += terms[level, unit]
    return sums
