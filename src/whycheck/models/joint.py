"""A sum that reads joint columns: those that are made of several attributes.

Each such column becomes a *derived attribute*, whose code follows from those of its parents. Over
the attributes and the derived ones together, the sum is an ordinary one.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pandas as pd

from whycheck._arrays import Codes, Floats, Indices, Mask, batches, compiled, distinct_rows
from whycheck._errors import NotSupported
from whycheck.models.columns import CELLS_PER_BATCH, Columns
from whycheck.models.expressions import Expression, Memo

if TYPE_CHECKING:
    from whycheck.models.parts import Sum

_MOST_CELLS, _MOST_ENTRIES, _MOST_ASKED = 2**19, 2**25, 2**15
"""In one table; in all, for all their columns; and in those that the model's own steps fill."""
_PROBES, _KNOTS, _MOST_LINEAR, _MOST_SIGNS = 500, 2_048, 4, 1_000
_TOO_MANY = (
    "it reads columns of several attributes whose values are too many to list or to bound; make "
    "those attributes one with `groups`"
)
_UNBOUNDED = (
    "a linear model reads a column of several attributes that some mix of their values may make "
    "infinite or missing, as a divisor of 0 does; make those attributes one with `groups`"
)
_STEPS_TO_COMPUTE, _STEPS_TO_ASK = 50, 2_000


class Tables(NamedTuple):
    """The codes of derived attributes. Those with the same parents share a table."""

    spans: Indices
    """(Tables + 1) x 2: where each table's `slots` start, and the position of its first column."""
    slots: Indices
    """Rows of (a parent, where its levels start in `offsets`)."""
    offsets: Codes
    """What each level adds to a row's place in `codes`."""
    codes: Codes


class Computed(NamedTuple):
    """A derived attribute whose parents have too many combinations for a table."""

    column: Expression
    thresholds: Floats
    is_linear: bool = False
    """Whether the sum is linear in it. The thresholds are then knots, between which it moves."""

    @classmethod
    def of_linear(cls, column: Expression, sizes: Indices) -> Self:
        if (hull := column.hull([np.arange(size, dtype=np.int32) for size in sizes])) is None:
            raise NotSupported(_TOO_MANY)
        if not (np.isfinite(hull).all() or np.isfinite(hull := _hull_by_sign(column, sizes)).all()):
            raise NotSupported(_UNBOUNDED)
        rows = np.random.default_rng(0).integers(sizes, size=(_KNOTS, len(sizes)), dtype=np.int32)
        return cls(column, np.union1d(column.at(rows, {}), hull), is_linear=True)

    def code(self, values: Floats) -> Indices:
        """Return each value's bin among the thresholds. That of a missing value comes last."""
        bins = np.searchsorted(self.thresholds, values)
        return np.where(np.isnan(values), len(self.thresholds) + 1, bins)

    @property
    def levels(self) -> Floats:
        """The largest value in each bin."""
        return np.append(self.thresholds, [] if self.is_linear else [np.inf, np.nan])


def _hull_by_sign(column: Expression, sizes: Indices) -> Floats:
    """Bound the column for each sign of its parts, since a divisor with both need not be near 0."""
    groups = [[np.arange(size, dtype=np.int32)] for size in sizes]
    for parent in column.parents:
        signs = [part.levels < 0 for part in column.walk() if part.parents == {parent}]
        first, kinds = distinct_rows(np.column_stack(signs))
        groups[parent] = [groups[parent][0][kinds == kind] for kind in range(len(first))]
    if math.prod(map(len, groups)) > _MOST_SIGNS:
        raise NotSupported(_TOO_MANY)
    hulls = map(column.hull, product(*groups))
    return np.concatenate([[np.nan] if hull is None else hull for hull in hulls])


@dataclass(frozen=True, eq=False)
class JointSum:
    """A `Sum` with joint columns. It has no exact Shapley values, but it can be bounded."""

    inner: "Sum"
    """The sum over the attributes, then the derived ones in `tables`, and then the `computed`."""
    sizes: Indices
    """The number of levels of each of those."""
    classes: list[dict[int, Indices]]
    """For each derived attribute, by parent: the class of each level, which is all that matters."""
    tables: Tables
    computed: list[Computed]
    asked: Expression
    """The columns that only the model's own steps can compute, side by side."""

    @cached_property
    def parents(self) -> Mask:
        """Derived attributes x attributes."""
        width = len(self.sizes) - len(self.classes)
        return np.array([[n in own for n in range(width)] for own in self.classes])

    @cached_property
    def asking(self) -> list[int]:
        """The derived attributes that take a call to the model's own steps."""
        places = enumerate(self.computed, len(self.classes) - len(self.computed))
        return [place for place, each in places if self.asked in each.column.walk()]

    @property
    def outputs(self) -> int:
        return self.inner.outputs

    @property
    def used(self) -> Mask:
        own, derived = np.split(self.inner.used, [self.parents.shape[1]])
        return np.asarray(own | self.parents[derived].any(axis=0))

    @property
    def steps_per_row(self) -> float:
        computing = _STEPS_TO_COMPUTE * len(self.computed) + _STEPS_TO_ASK * bool(self.asking)
        return self.inner.steps_per_row + len(self.sizes) + computing

    def at(self, rows: Codes) -> Floats:
        # Small batches stay in the processor's cache, but NumPy's operations need large ones.
        pieces = batches(len(rows), len(self.sizes), CELLS_PER_BATCH // (1 if self.computed else 8))
        sums = [self._add_up(rows[piece], self.inner.at) for piece in pieces]
        return np.concatenate([np.zeros((0, self.outputs)), *sums])

    def walk(self, rows: Codes) -> Floats:
        return self._add_up(rows, lambda extended: self.inner.walk(extended.copy()))

    def times(self, matrix: Floats) -> "JointSum":
        return replace(self, inner=self.inner.times(matrix))

    def ranges(self) -> Floats:
        return self.inner.ranges()

    def probes(self, rows: Codes, rng: np.random.Generator) -> Codes:
        return self.inner.probes(self.extend(rows), rng)[:, : rows.shape[1]]

    def extend(self, rows: Codes) -> Codes:
        """Return the rows with the codes of the derived attributes after their own."""
        extended, known = np.empty((len(self.sizes), len(rows)), np.int32), Memo()
        extended[: rows.shape[1]] = rows.T
        _look_up(*self.tables, extended)
        for place, each in enumerate(self.computed, len(self.sizes) - len(self.computed)):
            extended[place] = each.code(each.column.at(rows, known))
        return extended.T

    def _add_up(self, rows: Codes, inner: Callable[[Codes], Floats]) -> Floats:
        sums = inner(extended := self.extend(rows))
        for place, (column, knots, _), slopes in self._slopes:
            sums += np.outer(column.at(rows, {}) - knots[extended[:, place]], slopes)
        return sums

    @cached_property
    def _slopes(self) -> list[tuple[int, Computed, Floats]]:
        """The linear attributes, with their positions, and what a unit of each adds to the sums."""
        found = []
        for place, each in enumerate(self.computed, len(self.sizes) - len(self.computed)):
            if each.is_linear:
                ends = np.zeros((2, len(self.sizes)), np.int32)
                ends[1, place] = len(each.thresholds) - 1
                rise = np.diff(self.inner.walk(ends), axis=0)[0]
                found.append((place, each, rise / (np.ptp(each.thresholds) or 1)))
        return found


@compiled
def _look_up(spans: Indices, slots: Indices, offsets: Codes, codes: Codes, extended: Codes) -> None:
    """Fill in the tables' attributes, in attributes x rows."""
    places = np.empty(extended.shape[1], np.uint32)
    for table in range(len(spans) - 1):
        for row in range(len(places)):
            places[row] = 0
        for slot in range(spans[table, 0], spans[table + 1, 0]):
            levels, by_level = extended[slots[slot, 0]], offsets[slots[slot, 1] :]
            for row in range(len(places)):
                places[row] += by_level[np.uint32(levels[row])]
        for column in range(spans[table, 1], spans[table + 1, 1]):
            filled, by_place = extended[column], codes[column - spans[table, 1] :]
            for row in range(len(places)):
                filled[row] = by_place[places[row]]


def combinations(choices: Mapping[int, Codes | Indices], width: int) -> Codes:
    """Return a row for each combination of these attributes' levels, and 0 for all others."""
    rows = np.zeros((math.prod(map(len, choices.values())), width), np.int32)
    grids = np.meshgrid(*choices.values(), indexing="ij")
    for attribute, levels in zip(choices, grids, strict=True):
        rows[:, attribute] = levels.ravel()
    return rows


def fold(
    over: Callable[[Columns], "Sum"],
    columns: Columns,
    made: Mapping[int, Expression],
    thresholds: Mapping[int, Floats | None],
    asked: Expression,
) -> "Sum":
    """Fold a sum onto attributes as `over` does, where some of its columns are `made` otherwise.

    `thresholds` is its `reads`.
    """
    given, families = {}, defaultdict[frozenset[int], list[int]](list)
    for n, column in made.items():
        if column.is_joint:
            families[column.parents].append(n)
        else:
            given[n] = min(column.parents), column.levels.astype(np.float64)

    width, derived, computed, classes = len(columns.sizes), {}, {}, {}
    spans, slots, offsets, codes = [(0, width)], [], [np.zeros(0, int)], [np.zeros(0, int)]
    rows_asked = 0
    for parents, family in families.items():
        parts = {part for n in family for part in made[n].walk()}
        firsts, classes[parents] = _classes(parents, parts)
        cells, start = math.prod(map(len, firsts.values())), sum(map(len, codes))
        # A call costs as much as some hundreds of rows.
        asking, stride = rows_asked + (cells + _PROBES) * (asked in parts), cells * len(family)
        if cells > _MOST_CELLS or start + stride > _MOST_ENTRIES or asking > _MOST_ASKED:
            for n in family:
                if (cuts := thresholds[n]) is None:
                    computed[n] = Computed.of_linear(made[n], columns.sizes)
                else:
                    computed[n] = Computed(made[n], cuts)
                # With more linear ones, the library's own matrix product is quicker.
                is_slow = sum(each.is_linear for each in computed.values()) > _MOST_LINEAR
                if is_slow or np.isnan(computed[n].thresholds).any():
                    raise NotSupported(_TOO_MANY)
            continue
        rows, known, table, rows_asked = combinations(firsts, width), Memo(), [], asking
        for n in family:
            values = made[n].at(rows, known).astype(np.float64)
            if (cuts := thresholds[n]) is not None and not np.isnan(cuts).any():
                values = (binning := Computed(made[n], cuts)).levels[binning.code(values)]
            own, derived[n] = pd.factorize(values, sort=True, use_na_sentinel=False)
            table.append(own)
        for parent, kinds in classes[parents].items():
            stride //= len(firsts[parent])
            slots.append((parent, sum(map(len, offsets))))
            offsets.append(start * (parent == min(parents)) + stride * kinds)
        spans.append((len(slots), width + len(derived)))
        codes.append(np.column_stack(table).ravel())

    derived |= {n: each.levels for n, each in computed.items()}
    given |= {n: (place, derived[n]) for place, n in enumerate(derived, width)}
    sizes = np.array([*columns.sizes, *map(len, derived.values())])
    inner = over(Columns(columns.numbers, sizes, given, len(derived)))
    if not derived:
        return inner
    tables = Tables(
        np.array(spans),
        np.array(slots, np.int64).reshape(-1, 2),
        *(np.concatenate(each, dtype=np.int32) for each in (offsets, codes)),
    )
    by_derived = [classes[made[n].parents] for n in derived]
    return JointSum(inner, sizes, by_derived, tables, [*computed.values()], asked)


def _classes(
    parents: frozenset[int], parts: set[Expression]
) -> tuple[dict[int, Indices], dict[int, Indices]]:
    """Group each parent's levels by these parts. Return a level of each class, and each's class."""
    firsts, kinds = {}, {}
    for parent in sorted(parents):
        # By their bits, since NaN must equal itself, and 0 differ from -0.
        bits = [x.levels.view(f"i{x.levels.itemsize}") for x in parts if x.parents == {parent}]
        firsts[parent], kinds[parent] = distinct_rows(np.column_stack(bits))
    return firsts, kinds


def computable(
    columns: Columns, joint: Mapping[int, Expression]
) -> tuple[Expression, dict[int, Expression]]:
    """Leave to the model's own steps each column that is not known, or differs from theirs.

    Return the expression that runs those steps, and all the columns.
    """
    width, made = len(columns.sizes), dict(joint)
    probes = np.random.default_rng(0).integers(columns.sizes, size=(_PROBES, width), dtype=np.int32)
    real = columns.numbers(probes if joint else probes[:1])
    wanted = [
        n
        for n, column in joint.items()
        if not (column.is_known and np.array_equal(column.at(probes, {}), real[:, n], True))
    ]
    parents = sorted({parent for n in wanted for parent in joint[n].parents})

    def run_steps(*codes: Codes) -> Floats:
        first, kinds = distinct_rows(own := np.column_stack(codes))
        rows = np.zeros((len(first), width), np.int32)
        rows[:, parents] = own[first]
        pieces = batches(len(rows), real.shape[1], CELLS_PER_BATCH)
        values = np.concatenate([columns.numbers(rows[piece])[:, wanted] for piece in pieces])
        return values[kinds].T

    own_codes = tuple(Expression(frozenset([n]), np.arange(columns.sizes[n])) for n in parents)
    asked = Expression(frozenset(parents), None, run_steps, own_codes)
    for place, n in enumerate(wanted):
        made[n] = Expression(joint[n].parents, None, itemgetter(place), (asked,))
    return asked, made
