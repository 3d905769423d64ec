"""The functions that stand between a model's sums and its outputs, with bounds on each."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit, logit

from whycheck._arrays import Floats

Bounds = tuple[Floats, Floats]
TINY = 1e-300
STEP = np.array([0, TINY]), np.array([0.0, 1.0])
"""The points of a `Piecewise` link that is 1 above 0, and otherwise 0."""


def softmax(logits: Floats, temperature: float = 1) -> Floats:
    # NumPy reduces slowly along a short last axis, so work with the classes first.
    by_class = np.array(logits.T, order="C")
    by_class -= by_class.max(axis=0)
    by_class /= temperature
    np.exp(by_class, out=by_class)
    by_class /= by_class.sum(axis=0)
    return by_class.T


class Link(ABC):
    """Maps rows x columns to rows x columns. Unless it says otherwise, each cell rises alone."""

    keeps_largest: ClassVar[bool] = False
    """Whether the largest column stays the largest."""
    is_compiled: ClassVar[bool] = True
    """False if it runs code of the user's or of another library."""

    @abstractmethod
    def __call__(self, values: Floats) -> Floats: ...

    def bounds(self, low: Floats, high: Floats) -> Bounds:
        """Bound what it gives for any values between these."""
        return self(low), self(high)


@dataclass(frozen=True, eq=False)
class Affine(Link):
    """Scales and shifts each column. A negative scale makes it fall."""

    scale: Floats | float
    shift: Floats | float = 0

    def __call__(self, values: Floats) -> Floats:
        return values * self.scale + self.shift

    def bounds(self, low: Floats, high: Floats) -> Bounds:
        ends = self(low), self(high)
        return np.minimum(*ends), np.maximum(*ends)


class Logistic(Link):
    keeps_largest = True

    def __call__(self, values: Floats) -> Floats:
        return np.asarray(expit(values))


class Exponential(Link):
    def __call__(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(values)


class Logarithm(Link):
    keeps_largest = True

    def __call__(self, values: Floats) -> Floats:
        return np.log(np.maximum(values, TINY))


class Logit(Link):
    def __call__(self, values: Floats) -> Floats:
        return np.asarray(logit(values.clip(TINY, np.nextafter(1, 0))))


@dataclass(frozen=True, eq=False)
class Piecewise(Link):
    """Joins rising points with straight lines, and is level beyond them."""

    points: tuple[tuple[Floats, Floats], ...]
    """For each column, the points' inputs and their outputs."""

    def __call__(self, values: Floats) -> Floats:
        by_column = zip(values.T, self.points, strict=True)
        return np.column_stack([np.interp(column, *points) for column, points in by_column])


@dataclass(frozen=True, eq=False)
class Logits(Link):
    """Takes probabilities back to logits, once its `guard` has kept them from 0 and 1."""

    guard: Link
    inverse: Logit | Logarithm
    keeps_largest = True

    def __call__(self, values: Floats) -> Floats:
        return self.inverse(self.guard(values))


class _Contest(Link):
    """Makes each column rise with its own input, and fall with the others'."""

    keeps_largest = True

    def bounds(self, low: Floats, high: Floats) -> Bounds:
        least, most = np.empty((2, *low.shape))
        for column, is_own in enumerate(np.eye(low.shape[1], dtype=bool)):
            least[:, column] = self(np.where(is_own, low, high))[:, column]
            most[:, column] = self(np.where(is_own, high, low))[:, column]
        return least, most


class Softmax(_Contest):
    def __call__(self, values: Floats) -> Floats:
        return softmax(values)


class Shares(_Contest):
    """Divides each row by its total. A row of zeros gets equal shares."""

    def __call__(self, values: Floats) -> Floats:
        values = np.maximum(values, TINY)
        return np.asarray(values / values.sum(axis=1, keepdims=True))


class Vote(_Contest):
    """Gives 1 to the largest column and 0 to the others; or to a single one, 1 if it is above 0."""

    def __call__(self, values: Floats) -> Floats:
        if values.shape[1] == 1:
            return (values > 0).astype(np.float64)
        return np.asarray(np.eye(values.shape[1])[values.argmax(axis=1)])


@dataclass(frozen=True, eq=False)
class Median(Link):
    """Gives one column: the least value at which half of the columns' weight is reached."""

    weights: Floats

    def __call__(self, values: Floats) -> Floats:
        order = np.argsort(values, axis=1)
        reached = np.cumsum(self.weights[order], axis=1)
        middles = (reached >= reached[:, -1:] / 2).argmax(axis=1)[:, None]
        return np.take_along_axis(values, np.take_along_axis(order, middles, 1), 1)


@dataclass(frozen=True, eq=False)
class Foreign(Link):
    """A function of another's, which can only be evaluated."""

    function: Callable[[Floats], Floats]
    name: str
    rises: bool
    """Whether it is known never to fall. If not, its `bounds` only allow for rounding."""
    is_compiled = False

    def __call__(self, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            outputs = np.reshape(self.function(values.copy()), values.shape).astype(np.float64)
        # The inverse of a power is not defined past one end, where it has left all bounds.
        is_beyond = np.isnan(outputs) & self.rises
        return np.where(is_beyond, np.copysign(np.inf, values), outputs)

    def bounds(self, low: Floats, high: Floats) -> Bounds:
        ends = self(low), self(high)
        return np.minimum(*ends), np.maximum(*ends)
