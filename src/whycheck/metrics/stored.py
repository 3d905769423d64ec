"""Measures of stored attributions against a model's outputs, and against exact values."""

import numpy as np

from whycheck._arrays import Floats, Indices

_MOST_SAMPLED = 50_000
_SINGLE = 2.5e-7
_DECIMALS, _DIGITS = range(-9, 13), range(1, 7)


def rounding_errors(values: Floats) -> Floats:
    """The most that each value may have lost, if all were rounded alike.

    That is half a step of the coarsest grid that holds them all: a number of decimals, a number
    of significant digits, or half precision.
    """
    sizes = np.abs(values)
    some = sizes[sizes > 1e-12 * sizes.max()]
    if not len(some):
        return np.zeros_like(values)
    some = np.random.default_rng(0).choice(some, min(len(some), _MOST_SAMPLED), replace=False)

    def holds(steps: Floats | float, scale: Floats) -> bool:
        # Numbers in single precision, and their sums, lie only near their decimals.
        return bool((np.abs(some - steps * np.rint(some / steps)) <= _SINGLE * scale).all())

    def leading_place(numbers: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(10 ** np.floor(np.log10(numbers * (1 + _SINGLE))))

    step = next((10.0**-n for n in _DECIMALS if holds(10.0**-n, some.max())), 0.0)
    digits = next((n for n in _DIGITS if holds(leading_place(some) * 10.0 ** (1 - n), some)), 0)
    steps = np.full(values.shape, step)
    if digits:
        steps = np.maximum(steps, leading_place(sizes) * 10.0 ** (1 - digits))
    if sizes.max() < np.finfo(np.float16).max and (some.astype(np.float16) == some).all():
        steps = np.maximum(steps, np.spacing(sizes.astype(np.float16)))
    return np.asarray(steps / 2)


def common_offset(gaps: Floats, tolerances: Floats) -> float:
    """The number that lies within the tolerance of as many gaps as possible.

    Unlike a median, it finds the rows that agree even where they are a minority.
    """
    starts, ends = np.sort(gaps - tolerances), np.sort(gaps + tolerances)
    closed = np.searchsorted(ends, starts)
    best = (np.arange(len(starts)) - closed).argmax()
    inside = (gaps - tolerances <= starts[best]) & (starts[best] <= gaps + tolerances)
    return float(np.clip(np.median(gaps[inside]), starts[best], ends[closed[best]]))


def centred(values: Floats, groups: Indices) -> Floats:
    """The values, less the mean of their group's rows."""
    deviations = values.copy()
    for group in np.unique(groups):
        deviations[groups == group] -= values[groups == group].mean(axis=0)
    return deviations


def size(values: Floats) -> Floats:
    """The root mean square over rows."""
    return np.asarray(np.sqrt(np.mean(values**2, axis=0)))


def likeness(first: Floats, second: Floats) -> float:
    """1 for equal arrays, about 0 for unrelated ones, and -1 for opposite ones."""
    return float(2 * np.sum(first * second) / (np.sum(first**2) + np.sum(second**2) or 1))


def cosine(first: Floats, second: Floats) -> float:
    """As `likeness`, whatever their scales. It is 0 if either is all zeros."""
    return float(np.sum(first * second) / (np.linalg.norm(first) * np.linalg.norm(second) or 1))


def gain_over_constant(stored: Floats, exact: Floats) -> float:
    """The share of the best constant's squared error that the stored values remove.

    Both are centred, so that constant is 0. Exact values gain 1, and shuffled ones about -1.
    """
    return float(1 - np.sum((stored - exact) ** 2) / np.sum(exact**2))
