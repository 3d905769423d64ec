"""A rule's truth table, and exact answers from such an array of classes, an axis an attribute."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask, batches, distinct_rows, packed
from whycheck.rules.rule import Rule, evaluate_leaf, tests_of
from whycheck.tables.table import Attribute, Table

MAX_TRUTH_TABLE = 2**16
_BITS_AT_ONCE = 2**26
_ROUNDING = 1e-11
"""Between the error of the integral below, about 1e-13, and the least index that is not 0."""


def flip_scores(classes: Indices, rows: Codes) -> Floats:
    """1 / the size of the smallest minimal flip set that holds each attribute, or 0 if none does.

    A flip set is a set of attributes that can be given other values so that the class changes.
    It is minimal if no proper subset is one.
    """
    varying, (first, kinds) = np.array(classes.shape) > 1, distinct_rows(rows)
    rows, scores = rows[first], np.zeros((len(first), rows.shape[1]))
    classes = classes.squeeze().astype(np.int64) - int(classes.min())
    for batch in batches(len(rows), classes.size, _BITS_AT_ONCE) if varying.any() else ():
        sets, is_minimal = _minimal_flip_sets(classes, rows[batch][:, varying])
        sizes, found = sets.sum(axis=1), np.zeros((len(is_minimal), sets.shape[1]))
        for size in np.unique(sizes)[::-1]:
            found[is_minimal[:, sizes == size] @ sets[sizes == size]] = 1 / size
        scores[batch, varying] = found
    return scores[kinds]


def _minimal_flip_sets(classes: Indices, rows: Codes) -> tuple[Mask, Mask]:
    """Return the sets that are some row's minimal flip set, and for each row which of them are.

    The rows are worked on together, as the bits along the last axis.
    """
    flips = packed(np.arange(classes.max() + 1)[:, None] != classes[tuple(rows.T)])[classes]
    words, count = flips.shape[-1], classes.ndim
    # Each attribute's levels give way to two cases: held at the row's own level, or free.
    for size, codes in zip(classes.shape, rows.T, strict=True):
        free = flips.reshape(size, -1, words)
        held = free & packed(np.arange(size)[:, None] == codes)[:, None]
        flips = np.stack([np.bitwise_or.reduce(held), np.bitwise_or.reduce(free)], axis=1)
    minimal = flips.reshape(-1, words).copy()
    for attribute in range(count):
        by_case = 2**attribute, 2, -1
        minimal.reshape(by_case)[:, 1] &= ~flips.reshape(by_case)[:, 0]
    kept = np.flatnonzero(minimal.any(axis=1))
    is_minimal = np.unpackbits(minimal[kept].view(np.uint8), axis=1, count=len(rows))
    return (kept[:, None] >> np.arange(count)[::-1]) % 2 > 0, is_minimal.T > 0


def uniform_shapley(
    classes: Indices, rows: Codes, shares: Sequence[Floats] | None = None, order: int = 1
) -> Floats:
    """Exact Shapley values of "has this row's class", with absent attributes drawn uniformly.

    Where a position along an axis stands for several levels, `shares` gives each one's weight.
    With `order` 2 they are the Shapley interaction indices of the pairs, as `combinations` lists
    them.

    Uses Owen's integral: a Shapley value is the mean, over t in [0, 1], of the attribute's effect
    when each other attribute is present with probability t. The integrand is a polynomial, so
    Gauss-Legendre quadrature is exact, and no coalition has to be visited.
    """

    def mean(table: Floats, axis: int) -> Floats:
        return np.asarray(np.average(table, axis, shares[axis] if shares else None, keepdims=True))

    states, groups = tuple(rows.T), list(combinations(range(classes.ndim), order))
    nodes, weights = np.polynomial.legendre.leggauss(classes.ndim // 2 + 1)
    values = np.zeros((len(rows), len(groups)))
    for target in np.unique(classes[states]):
        integral = np.zeros(classes.shape)
        for presence, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
            blurred = (classes == target).astype(np.float64)
            for axis in range(classes.ndim):
                blurred = presence * blurred + (1 - presence) * mean(blurred, axis)
            # Blurring an attribute scales its own effect by t, so undo that once for all of them.
            integral += weight * blurred / presence**order
        chosen = classes[states] == target
        for place, axes in enumerate(groups):
            effect = integral
            for axis in axes:
                effect = effect - mean(effect, axis)
            values[chosen, place] = effect[states][chosen]
    return values


def interacting_pairs(classes: Indices, rows: Codes, shares: Sequence[Floats]) -> Mask:
    """Rows x pairs: whose Shapley interaction index is not 0."""
    return np.abs(uniform_shapley(classes, rows, shares, order=2)) > _ROUNDING


def judge_sets(classes: Indices, rows: Codes, sets: Mask) -> tuple[Mask, Mask]:
    """Whether holding each row's set fixes its class; and whether none of it can be spared too."""

    @cache
    def is_fixed(held: tuple[int, ...]) -> bool:
        return not np.ptp(classes[tuple(slice(None) if each < 0 else each for each in held)])

    sufficient, minimal = np.zeros((2, len(rows)), dtype=bool)
    for row, held in enumerate(np.where(sets, rows, -1).tolist()):
        sufficient[row] = is_fixed(tuple(held))
        fewer = ((*held[:axis], -1, *held[axis + 1 :]) for axis in np.flatnonzero(sets[row]))
        minimal[row] = sufficient[row] and not any(map(is_fixed, fewer))
    return sufficient, minimal


@dataclass(frozen=True, eq=False)
class Inputs:
    """Levels that pass the same tests are of one kind, which keeps truth tables small."""

    positions: Indices
    """The attributes that the label depends on."""
    kinds: tuple[Indices, ...]
    """For each of them, the kind of each level."""
    truth_table: Indices | None = None
    """The class of every combination of kinds, where that is known."""

    def states(self, rows: Codes) -> Codes:
        """Rows x inputs: where each row stands in the truth table."""
        states = np.empty((len(rows), len(self.positions)), dtype=np.int32)
        for axis, (position, kinds) in enumerate(zip(self.positions, self.kinds, strict=True)):
            states[:, axis] = kinds[rows[:, position]]
        return states

    def shares(self) -> list[Floats]:
        """The probability of each kind, when levels are drawn uniformly."""
        return [np.bincount(kinds) / len(kinds) for kinds in self.kinds]


def rule_inputs(rule: Rule, table: Table) -> Inputs:
    positions = [
        n for n, each in enumerate(table.attributes) if set(each.columns) & {*rule.columns}
    ]
    named = tuple(table.attributes[position] for position in positions)
    kinds = tuple(_kinds(rule, attribute) for attribute in named)
    examples = [np.unique(each, return_index=True)[1] for each in kinds]
    sizes = [len(each) for each in examples]
    truth_table = None
    if len(sizes) <= 32 and math.prod(sizes) <= MAX_TRUTH_TABLE:
        states = np.stack(np.meshgrid(*examples, indexing="ij"), axis=-1).reshape(-1, len(sizes))
        values = rule.evaluate(Table(named, states.astype(np.int32)).to_frame())
        truth_table = np.asarray(values, dtype=np.int64).reshape(sizes)
    return Inputs(np.array(positions), kinds, truth_table)


def rule_labels(rule: Rule, table: Table, rows: Codes) -> Indices:
    return np.asarray(rule.evaluate(table.to_frame(rows)), dtype=np.int64)


def _kinds(rule: Rule, attribute: Attribute) -> Indices:
    own = set(attribute.columns)
    outcomes = []
    for leaf in tests_of(rule):
        columns = {column.name for column in leaf.columns}
        if columns <= own:
            outcomes.append(evaluate_leaf(leaf, attribute.levels))
        elif columns & own:
            # Against another attribute, every level may count.
            return np.arange(len(attribute.levels))
    return distinct_rows(np.column_stack(outcomes))[1]


def kind_names(attribute: Attribute, kinds: Indices) -> list[str]:
    """Each kind as a test, such as `odor=n`, `age=17..40` or `odor!=a|l|n`."""
    names, described = attribute.level_names(), []
    for levels in np.split(np.argsort(kinds, kind="stable"), np.bincount(kinds).cumsum()[:-1]):
        if attribute.ordered and len(levels) > 2 and np.ptp(levels) < len(levels):
            described.append(f"{attribute.name}={names[levels[0]]}..{names[levels[-1]]}")
            continue
        sign = "="
        if len(names) > len(levels) > len(names) / 2:
            sign, levels = "!=", np.setdiff1d(np.arange(len(names)), levels)
        shown = "|".join(names[level] for level in levels[:4]) + ("|..." if len(levels) > 4 else "")
        described.append(f"{attribute.name}{sign}{shown}")
    return described
