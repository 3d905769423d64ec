"""An encoding maps each attribute's levels to columns of the model's input."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, compiled
from whycheck.tables.table import Table, as_flags


@dataclass(frozen=True, eq=False)
class Encoding:
    name: str
    blocks: tuple[Floats, ...]
    """For each attribute, levels x the columns it becomes."""
    columns: tuple[str, ...]

    @cached_property
    def owners(self) -> Indices:
        """For each column, the position of the attribute it came from."""
        return np.repeat(np.arange(len(self.blocks)), [block.shape[1] for block in self.blocks])

    def transform(self, codes: Codes) -> Floats:
        return _look_up(np.ascontiguousarray(codes), self.owners, *self._flattened)

    @cached_property
    def _flattened(self) -> tuple[Floats, Indices]:
        columns = [column for block in self.blocks for column in block.T]
        return np.concatenate(columns), np.cumsum([0, *map(len, columns)])


@compiled
def _look_up(codes: Codes, owners: Indices, values: Floats, starts: Indices) -> Floats:
    """`np.hstack([block[column] for block, column in zip(blocks, codes.T)])`"""
    inputs = np.empty((len(codes), len(owners)))
    for row in range(len(codes)):
        for column in range(len(owners)):
            inputs[row, column] = values[starts[column] + codes[row, owners[column]]]
    return inputs


def signed_encoding(table: Table, training: Codes) -> Encoding:
    """The encoding of Tritscher et al.: a flag becomes -1/1, and numbers lie in [0, 1].

    A numeric column whose training values leave that range is min-max scaled on them.
    """
    blocks = []
    for attribute, codes in zip(table.attributes, training.T, strict=True):
        levels = attribute.levels.to_numpy(dtype=np.float64)
        low, high = levels[codes].min(axis=0), levels[codes].max(axis=0)
        scaled = (levels - low) / np.where(high > low, high - low, 1.0)
        numbers = np.where((low >= 0) & (high <= 1), levels, scaled)
        flags = as_flags(levels)
        blocks.append(np.where(np.isnan(flags), numbers, 2 * flags - 1))
    return Encoding("signed", tuple(blocks), tuple(table.columns))
