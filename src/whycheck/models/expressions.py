"""A column as a function of attributes: which it can depend on, and if known, how."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from whycheck._arrays import Codes

_TURNS = np.array([-1.0, -0.0, 0.0, 1.0])


@dataclass(frozen=True, eq=False)
class Expression:
    """A column that has `levels`, or a `function`; or neither, if only its steps can compute it."""

    parents: frozenset[int]
    """The attributes that it can depend on."""
    levels: Any = None
    """Its value at each level of its single parent."""
    function: Callable[..., Any] | None = None
    arguments: tuple[Any, ...] = ()
    """Expressions and constants."""
    is_monotone: bool = False
    """Whether the function only rises or only falls in each argument, between any two `_TURNS`."""
    is_apart: bool = False
    """Whether it depends on just one of its parents, though it is not known on which."""

    @property
    def is_joint(self) -> bool:
        return len(self.parents) > 1 and not self.is_apart

    @property
    def is_known(self) -> bool:
        return self.levels is not None or self.function is not None

    def walk(self) -> Iterator["Expression"]:
        """Yield it, and all that it is made of."""
        yield self
        for argument in self.arguments:
            yield from argument.walk() if isinstance(argument, Expression) else ()

    def at(self, rows: Codes, known: "Memo") -> Any:
        """Compute it in these rows. `known` keeps the parts that others may share."""
        if self.function is None:
            return self.levels[rows[:, min(self.parents)]]
        if self not in known:
            values = [x.at(rows, known) if isinstance(x, Expression) else x for x in self.arguments]
            with np.errstate(all="ignore"):
                known[self] = self.function(*values)
        return known[self]

    def hull(self, choices: Sequence[Codes]) -> Any:
        """Return numbers that enclose its values, where each attribute takes any of its choices.

        They are the two ends, the turns between those, and NaN if it may be missing. This is
        interval arithmetic, by the column's own operations. None means that it may be anything.
        """
        if self.function is None:
            return _hull(self.levels[choices[min(self.parents)]])
        points, is_exact = list(self.arguments), True
        for axis, argument in enumerate(self.arguments):
            if isinstance(argument, Expression):
                if (hull := argument.hull(choices)) is None:
                    return None
                points[axis] = hull.reshape(-1, *[1] * axis)
                is_exact &= hull.dtype == bool
        if not (self.is_monotone or is_exact):
            return None
        with np.errstate(all="ignore"):
            values = self.function(*points)
        # Whole numbers wrap around where they overflow.
        may_wrap = values.dtype.kind in "iu" and not is_exact
        if may_wrap and (values != self.function(*map(np.float64, points))).any():
            return None
        return _hull(values)


Memo = dict[Expression, Any]
"""The values of some expressions in the rows at hand."""


def _hull(values: Any) -> Any:
    is_gap = values != values
    if not len(present := values[~is_gap]):
        return values[is_gap][:1]
    low, high = present.min(), present.max()
    turns = _TURNS[(low <= _TURNS) & (high >= _TURNS)].astype(values.dtype)
    return np.concatenate([[low, high], turns, values[is_gap][:1]])


def compose(function: Callable[..., Any], *arguments: Any, is_monotone: bool = True) -> Expression:
    """Return the column that a function of arrays makes, row by row, of columns and constants."""
    columns = [argument for argument in arguments if isinstance(argument, Expression)]
    made = unknown(*columns)
    if not (columns and all(column.is_known for column in columns)):
        return made
    if made.is_joint:
        return Expression(made.parents, None, function, arguments, is_monotone)
    with np.errstate(all="ignore"):
        levels = function(*(x.levels if isinstance(x, Expression) else x for x in arguments))
    return Expression(made.parents, levels)


def unknown(*columns: Expression) -> Expression:
    """Return a column that is made of these in some way."""
    parents = frozenset[int]().union(*(column.parents for column in columns))
    return Expression(parents, is_apart=len(columns) == 1 and columns[0].is_apart)


def dtype_of(column: Expression) -> Any:
    """Return the dtype of a known column."""
    return column.at(np.zeros((1, max(column.parents) + 1), np.int32), {}).dtype


def cast(column: Expression, dtype: Any) -> Expression:
    """Return the column in a dtype of numbers. In any other, its values are no longer known."""
    if not (column.is_known and isinstance(dtype, np.dtype) and dtype.kind in "biuf"):
        return unknown(column)
    if dtype_of(column) == dtype:
        return column
    return compose(lambda values: values.astype(dtype), column, is_monotone=dtype.kind == "f")


def replaced(column: Expression, old: Any, new: Any) -> Expression:
    """Return the column with one number, which may be NaN, replaced by another."""
    if old != old:
        return compose(lambda values, fill: np.where(np.isnan(values), fill, values), column, new)
    return compose(np.where, equal(column, old), new, column)


def equal(first: Any, second: Any) -> Expression:
    """Return whether the two are equal, by monotone operations."""
    sides = (compose(test, first, second) for test in (np.less_equal, np.greater_equal))
    return compose(np.logical_and, *sides)
