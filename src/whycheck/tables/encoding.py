"""An encoding maps each attribute's levels to columns of the model's input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Floats, Indices, Mask, distinct_rows, look_up
from whycheck._errors import NotSupported
from whycheck.plugins.specs import unused_label
from whycheck.tables.table import MISSING, Attribute, Table, as_flags

MAX_ENCODED_COLUMNS = 5_000
MAX_ENCODED_CELLS = 50_000_000


class Block(NamedTuple):
    """What one attribute becomes."""

    values: Floats
    """Levels x columns."""
    columns: Sequence[str]
    continuous: int = 0
    """How many of the first columns are measurements."""

    def signed(self) -> "Block":
        return self._replace(values=2 * self.values - 1)

    def with_gaps(self, attribute: Attribute, filling: Floats) -> "Block":
        """Add a last level for a missing number, which takes `filling` and sets a new column."""
        values = np.vstack([self.values, filling])
        values = np.column_stack([values, np.arange(len(values)) == len(self.values)])
        return Block(values, [*self.columns, f"{attribute.name}={MISSING}"], self.continuous)


@dataclass(frozen=True, eq=False)
class Encoding:
    blocks: tuple[Floats, ...]
    """For each attribute, levels x the columns it becomes."""
    columns: tuple[str, ...]
    continuous: Mask
    """The columns that hold a measurement, for which any number is possible."""
    categories: Mapping[int, int] = field(default_factory=dict)
    """The columns that a model is to take as categories, and how many training saw in each.

    Their codes count from 0, and the code after the last stands for any unseen level.
    """

    @cached_property
    def owners(self) -> Indices:
        """For each column, the position of the attribute it came from."""
        return np.repeat(np.arange(len(self.blocks)), [block.shape[1] for block in self.blocks])

    def transform(self, codes: Codes) -> Floats:
        return look_up(np.ascontiguousarray(codes), self.owners, *self._flattened)

    def impossible(self, inputs: Floats) -> Mask:
        """The rows that no attribute values encode to."""
        impossible = np.zeros(len(inputs), dtype=bool)
        for position, block in enumerate(self.blocks):
            own = self.owners == position
            discrete = ~self.continuous[own]
            if discrete.any():
                # Single precision, so that a value which passed through torch is still itself.
                both = np.vstack([block[:, discrete], inputs[:, own & ~self.continuous]])
                with np.errstate(over="ignore"):
                    _, kinds = distinct_rows((both.astype(np.float32) + 0).view(np.int32))
                impossible |= kinds[len(block) :] > kinds[: len(block)].max()
        return impossible

    @cached_property
    def _flattened(self) -> tuple[Floats, Indices]:
        columns = [column for block in self.blocks for column in block.T]
        return np.concatenate(columns), np.cumsum([0, *map(len, columns)])


def assemble(table: Table, blocks: Sequence[Block], training: Codes) -> Encoding:
    """Joins the attributes' blocks into an encoding.

    An attribute that gave no column gets one of zeros, so that each has its place.
    """
    blocks = [
        block if block.columns else Block(np.zeros((len(each.levels), 1)), [each.name])
        for each, block in zip(table.attributes, blocks, strict=True)
    ]
    columns: dict[str, bool] = {}
    for block in blocks:
        for position, column in enumerate(block.columns):
            columns[unused_label(column, columns)] = position < block.continuous
    require_room(len(columns), len(training))
    values = tuple(block.values for block in blocks)
    return Encoding(values, tuple(columns), np.array(list(columns.values())))


def require_room(columns: int, rows: int) -> None:
    if columns > MAX_ENCODED_COLUMNS or columns * rows > MAX_ENCODED_CELLS:
        raise NotSupported(
            f"the encoding would make {columns:,} columns of {rows:,} rows, past the limit of "
            f"{MAX_ENCODED_COLUMNS:,} columns or {MAX_ENCODED_CELLS:,} cells; "
            "try `binary` or `target`, use fewer rows, or drop the attributes with the most levels"
        )


def indicator_block(attribute: Attribute, levels: Codes) -> Block:
    """A 0/1 column for each of these levels."""
    require_room(len(levels), len(attribute.levels))
    names = attribute.level_names()
    values = np.arange(len(names))[:, None] == levels
    return Block(values.astype(np.float64), [f"{attribute.name}={names[n]}" for n in levels])


def number_block(attribute: Attribute, scaled: Floats, codes: Codes) -> Block:
    """A numeric attribute's block.

    A missing number becomes the training median, and sets a column of its own.
    """
    missing = np.isnan(scaled)
    if not missing.any():
        return Block(scaled, attribute.columns, len(attribute.columns))
    medians = pd.DataFrame(scaled[codes]).median().fillna(0).to_numpy()
    values = np.column_stack([np.where(missing, medians, scaled), 1.0 * missing.any(axis=1)])
    columns = [*attribute.columns, f"{attribute.name}={MISSING}"]
    return Block(values, columns, len(attribute.columns))


def signed_encoding(table: Table, training: Codes) -> Encoding:
    """The encoding of Tritscher et al.: flags and one-hot columns are -1/1, numbers in [0, 1].

    A numeric column whose training values leave that range is min-max scaled on them.
    """
    by_attribute = zip(table.attributes, training.T, strict=True)
    return assemble(table, [_signed(*each) for each in by_attribute], training)


def _signed(attribute: Attribute, codes: Codes) -> Block:
    if not attribute.holds_numbers:
        if len(attribute.levels) == 2:
            return Block(np.array([[-1.0], [1.0]]), [attribute.name])
        return indicator_block(attribute, np.unique(codes)).signed()
    levels = attribute.numbers()
    # These two pass over missing values.
    low, high = np.fmin.reduce(levels[codes]), np.fmax.reduce(levels[codes])
    scaled = (levels - low) / np.where(high > low, high - low, 1.0)
    numbers = np.where((low >= 0) & (high <= 1), levels, scaled)
    flags = as_flags(levels)
    values = np.where(np.isnan(flags), numbers, 2 * flags - 1)
    if attribute.numeric:
        return number_block(attribute, values, codes)
    return Block(values, attribute.columns)
