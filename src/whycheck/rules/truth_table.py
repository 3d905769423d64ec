"""Exact answers from a truth table: an array of classes with one axis for each attribute."""

from collections.abc import Sequence

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, compiled, distinct_rows

MAX_TRUTH_TABLE = 2**16


def flip_scores(classes: Indices, rows: Codes) -> Floats:
    """1 / the size of the smallest minimal flip set that holds each attribute, or 0 if none does.

    A flip set is a set of attributes that can be given other values so that the class changes.
    It is minimal if no proper subset is one.
    """
    varying = np.array(classes.shape) > 1
    first, kinds = distinct_rows(rows)
    scores = np.zeros((len(first), rows.shape[1]))
    scores[:, varying] = _flip_scores(
        classes.astype(np.int64).ravel(),
        np.array(classes.shape, dtype=np.int64)[varying],
        np.ascontiguousarray(rows[first][:, varying], dtype=np.int32),
    )
    return scores[kinds]


@compiled
def _flip_scores(classes: Indices, sizes: Indices, rows: Codes) -> Floats:
    count = len(sizes)
    scores = np.zeros(rows.shape)
    changed = np.empty(len(classes), dtype=np.int64)
    flips = np.empty(1 << count, dtype=np.bool_)
    for row in range(len(rows)):
        # For every state, the attributes in which it differs from the row, as bits.
        changed[0], filled, own_state = 0, 1, 0
        for attribute in range(count - 1, -1, -1):
            for level in range(sizes[attribute] - 1, -1, -1):
                bit = 0 if level == rows[row, attribute] else 1 << attribute
                for state in range(filled):
                    changed[level * filled + state] = changed[state] | bit
            own_state += rows[row, attribute] * filled
            filled *= sizes[attribute]
        flips[:] = False
        for state in range(len(classes)):
            flips[changed[state]] |= classes[state] != classes[own_state]
        # In counting order, every subset of a set is settled before the set itself.
        for subset in range(1, len(flips)):
            size, rest = 0, subset
            while rest and not flips[subset ^ (rest & -rest)]:
                size, rest = size + 1, rest & (rest - 1)
            if rest:
                flips[subset] = True
            elif flips[subset]:
                for attribute in range(count):
                    if subset >> attribute & 1:
                        scores[row, attribute] = max(scores[row, attribute], 1 / size)
    return scores


def uniform_shapley(
    classes: Indices, rows: Codes, shares: Sequence[Floats] | None = None
) -> Floats:
    """Exact Shapley values of "has this row's class", with absent attributes drawn uniformly.

    Where a position along an axis stands for several levels, `shares` gives each one's weight.

    Uses Owen's integral: a Shapley value is the mean, over t in [0, 1], of the attribute's effect
    when each other attribute is present with probability t. The integrand is a polynomial, so
    Gauss-Legendre quadrature is exact, and no coalition has to be visited.
    """

    def mean(table: Floats, axis: int) -> Floats:
        return np.asarray(np.average(table, axis, shares[axis] if shares else None, keepdims=True))

    states = tuple(rows.T)
    nodes, weights = np.polynomial.legendre.leggauss(classes.ndim // 2 + 1)
    values = np.zeros(rows.shape)
    for target in np.unique(classes[states]):
        integral = np.zeros(classes.shape)
        for presence, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
            blurred = (classes == target).astype(np.float64)
            for axis in range(classes.ndim):
                blurred = presence * blurred + (1 - presence) * mean(blurred, axis)
            # Blurring an attribute scales its own effect by t, so undo that once for all of them.
            integral += weight * blurred / presence
        chosen = classes[states] == target
        for axis in range(classes.ndim):
            values[chosen, axis] = (integral - mean(integral, axis))[states][chosen]
    return values
