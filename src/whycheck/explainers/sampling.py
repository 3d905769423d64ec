"""Draws samples of real background rows, over which a weighted mean estimates that of all rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask, compiled, distinct_rows
from whycheck.tables.table import Attribute

_HALVINGS = 4
_BINS = 32


@dataclass(frozen=True, eq=False)
class Sampler:
    """Three things make its samples better than simple random ones, and leave them unbiased.

    They are spread evenly along the model's output. Rows far from the mean output are drawn more
    often and weigh less, which tames long tails. And each level gets close to its true share.
    """

    attributes: tuple[Attribute, ...]
    training: Codes
    outputs: Floats | None = None
    """Training rows x classes. Without them, every model gets the same samples."""

    @cached_property
    def whole(self) -> tuple[Indices, Floats]:
        """The position in training of each distinct row, and its share."""
        first, kinds = distinct_rows(self.training)
        return first, np.bincount(kinds) / len(kinds)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Indices, Floats]:
        """Positions in training, and weights. Rows may repeat, and neighbours are alike."""
        positions, shares = self.whole
        if len(positions) <= size:
            # In pairs where there is room, so that a pair's difference holds no other row.
            step = 2 if 2 * len(positions) <= size else 1
            repeats = step * np.maximum(1, np.rint(shares * size / step)).astype(np.int64)
            return np.repeat(positions, repeats), np.repeat(shares / repeats, repeats)
        order, ends, rarity = self._line
        count = size << _HALVINGS
        drawn = order[np.searchsorted(ends, (np.arange(count) + rng.random(count)) / count)]
        for _ in range(_HALVINGS):
            pairs = len(drawn) // 2
            drawn = _balanced_half(
                drawn, rarity, *self._levels, rng.permutation(pairs), rng.random(pairs) < 0.5
            )
        return positions[drawn], rarity[drawn] / rarity[drawn].sum()

    @cached_property
    def _line(self) -> tuple[Indices, Floats, Floats]:
        """The distinct rows by output, where each one's part of [0, 1] ends, and their weights."""
        positions, shares = self.whole
        order, boost = np.arange(len(positions)), np.ones(len(positions))
        if self.outputs is not None:
            # Single precision, or a model's last bits would reorder rows with equal outputs.
            outputs = self.outputs[positions].astype(np.float32)
            order = np.lexsort((outputs.max(axis=1), outputs.argmax(axis=1)))
            distances = np.abs(outputs - shares @ outputs).sum(axis=1)
            boost += distances / (shares @ distances or 1)
        ends = np.cumsum((shares * boost)[order])
        return order, ends / ends[-1], 1 / boost

    @cached_property
    def _levels(self) -> tuple[Codes, int]:
        """Distinct rows x attributes, with the levels numbered across attributes; their count."""
        positions, _ = self.whole
        columns, count = [], 0
        for attribute, codes in zip(self.attributes, self.training.T, strict=True):
            _, levels, sizes = np.unique(codes, return_inverse=True, return_counts=True)
            if attribute.numeric and len(sizes) > _BINS:
                # The arcsine makes bins narrow in the tails, where rows differ most.
                middles = (np.cumsum(sizes) - sizes / 2) / len(codes)
                levels = (_BINS * np.arcsin(np.sqrt(middles)) * 2 / np.pi).astype(np.int64)[levels]
            columns.append(count + levels[positions])
            count += int(levels.max()) + 1
        return np.column_stack(columns).astype(np.int32), count


@compiled
def _balanced_half(
    drawn: Indices, weights: Floats, levels: Codes, count: int, visits: Indices, coins: Mask
) -> Indices:
    """Keeps one row of each pair: that whose levels have so far been dropped more than kept.

    Reversing every coin reverses every choice, so each row is kept with probability one half.
    """
    surplus, half = np.zeros(count), np.empty(len(visits), dtype=np.int64)
    for pair in visits:
        kept, dropped = drawn[2 * pair], drawn[2 * pair + 1]
        of_kept = of_dropped = 0.0
        for attribute in range(levels.shape[1]):
            of_kept += surplus[levels[kept, attribute]]
            of_dropped += surplus[levels[dropped, attribute]]
        lean = weights[kept] * of_kept - weights[dropped] * of_dropped
        # A lean that is only rounding must not stand in for the coin.
        if lean > 1e-9 or (lean > -1e-9 and coins[pair]):
            kept, dropped = dropped, kept
        half[pair] = kept
        for attribute in range(levels.shape[1]):
            surplus[levels[kept, attribute]] += weights[kept]
            surplus[levels[dropped, attribute]] -= weights[dropped]
    return half
