"""Arrays with a column for each pair of attributes, in the order of `np.triu_indices`."""

import numpy as np

from whycheck._arrays import Floats, Indices, compiled
from whycheck._errors import NotSupported, counted

MAX_PAIR_VALUES = 10_000_000


def pair_count(width: int) -> int:
    return width * (width - 1) // 2


@compiled
def pair_place(one: int, other: int, width: int) -> int:
    """The column of two different attributes, which may come in either order."""
    first, second = min(one, other), max(one, other)
    return first * (2 * width - first - 3) // 2 + second - 1


def pair_places(attributes: Indices, width: int) -> Indices:
    """For each pair of these attributes, its column among the pairs of all `width`."""
    one, other = (attributes[each] for each in np.triu_indices(len(attributes), 1))
    first, second = np.minimum(one, other), np.maximum(one, other)
    return np.asarray(first * (2 * width - first - 3) // 2 + second - 1)


def sum_by_attribute_pair(by_column: Floats, owners: Indices) -> Floats:
    """Adds up the pairs of two attributes' columns. Pairs within one attribute are dropped."""
    width = int(owners.max()) + 1
    is_across = np.not_equal(*(owners[each] for each in np.triu_indices(len(owners), 1)))
    sums = np.zeros((pair_count(width), len(by_column)))
    np.add.at(sums, pair_places(owners, width)[is_across], by_column.T[is_across])
    return sums.T


def require_room(rows: int, width: int, noun: str = "row") -> None:
    """Refuses to hold a value for each pair in so many rows."""
    if rows * (pairs := pair_count(width)) > MAX_PAIR_VALUES:
        most = MAX_PAIR_VALUES // pairs
        advice = f"use at most {counted(most, noun)}" if most else "group or drop attributes"
        raise NotSupported(
            f"{counted(rows, noun)} with {pairs:,} pairs each would need more than "
            f"{MAX_PAIR_VALUES:,} interaction values; {advice}"
        )
