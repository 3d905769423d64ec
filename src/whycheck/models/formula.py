"""How a model's outputs follow from its sums: by weighted sums and links, nested to any depth."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from whycheck._arrays import Floats
from whycheck._errors import NotSupported
from whycheck.models.links import (
    Affine,
    Bounds,
    Foreign,
    Link,
    Logistic,
    Logits,
    Median,
    Piecewise,
    Softmax,
    Vote,
)

_LARGEST_IN_SINGLE, _LARGEST_IN_DOUBLE = 8, 18
"""Up to these, a probability gives its logit back to about 0.0001."""


@dataclass(frozen=True, eq=False)
class Sums:
    """Some of a model's sums, as its library computes them."""

    place: slice
    offsets: Floats | float = 0
    """The library's constants, which whycheck's own sums leave out."""
    slack: Floats | float = 0
    """How far the library's sums may be off, by rounding."""
    rounding: float = 0
    """How far its links may be off, as a share of what they give."""

    def __call__(self, sums: Floats) -> Floats:
        return sums[:, self.place] + self.offsets

    def bounds(self, low: Floats, high: Floats) -> Bounds:
        return self(low) - self.slack, self(high) + self.slack


@dataclass(frozen=True, eq=False)
class Formula:
    """Computes `sum(term(sums) @ matrix) + offsets`, and puts that through its links in turn.

    A term is another formula, or else a leaf: `Sums`, or while it is being parsed an estimator.
    """

    terms: tuple[tuple[Any, Floats], ...]
    offsets: Floats
    links: tuple[Link, ...] = ()

    @classmethod
    def of(cls, term: Any, width: int) -> Self:
        return cls(((term, np.eye(width)),), np.zeros(width))

    @classmethod
    def mix(cls, terms: Iterable[tuple["Formula", Floats]], offsets: Floats | float = 0) -> Self:
        """Add formulas up, each times its matrix. Those that have no curve are multiplied out."""
        flat: list[tuple[Any, Floats]] = []
        for term, matrix in terms:
            offsets = offsets + np.zeros(matrix.shape[1])
            affine = [link for link in term.links if isinstance(link, Affine)]
            if len(affine) < len(term.links):
                flat.append((term, matrix))
                continue
            offsets = offsets + term.through_links(term.offsets[None])[0] @ matrix
            for link in affine:
                matrix = np.reshape(link.scale, (-1, 1)) * matrix
            flat += [(inner, own @ matrix) for inner, own in term.terms]
        return cls(tuple(flat), np.asarray(offsets))

    def then(self, *links: Link) -> Self:
        return replace(self, links=self.links + links)

    def before(self, count: int) -> Self:
        """Return the formula as it is before its link at this position."""
        return replace(self, links=self.links[:count])

    def slope_sign(self) -> float:
        """Return 1 if its links together only rise, and -1 if they only fall."""
        sign = 1.0
        for link in self.links:
            if isinstance(link, Foreign) and not link.rises:
                raise NotSupported(
                    f"its output goes through `{link.name}`, which may rise and fall"
                )
            sign *= -1 if isinstance(link, Affine) and np.min(link.scale) < 0 else 1
        return sign

    @property
    def may_be_level(self) -> bool:
        """Whether some link may stay level for a stretch, and there hide a move of its input."""
        level = Foreign, Logits, Median, Piecewise, Vote
        return any(isinstance(part, level) for part in self.walk())

    def ends_in(self, *kinds: type[Link]) -> bool:
        return bool(self.links) and isinstance(self.links[-1], kinds)

    @property
    def width(self) -> int:
        return 1 if any(isinstance(link, Median) for link in self.links) else len(self.offsets)

    def walk(self) -> Iterator[Any]:
        """Yield every link and leaf, at any depth."""
        yield from self.links
        for term, _ in self.terms:
            yield from term.walk() if isinstance(term, Formula) else [term]

    def with_terms(self, change: Callable[[Any], Any]) -> Self:
        return replace(self, terms=tuple((change(term), matrix) for term, matrix in self.terms))

    def __call__(self, sums: Floats) -> Floats:
        total = self.offsets
        for term, matrix in self.terms:
            total = total + _times(term(sums), matrix)
        return self.through_links(total)

    def through_links(self, values: Floats) -> Floats:
        for link in self.links:
            values = link(values)
        return values

    def bounds(self, low: Floats, high: Floats) -> Bounds:
        """Bound the library's outputs, where whycheck's sums lie between these."""
        least = most = self.offsets
        for term, matrix in self.terms:
            (lows, highs), rising = term.bounds(low, high), matrix.clip(0)
            least, most = least + _times(lows, rising), most + _times(highs, rising)
            if (falling := matrix - rising).any():
                least, most = least + _times(highs, falling), most + _times(lows, falling)
        return self.bounds_through_links(least, most)

    def bounds_through_links(self, low: Floats, high: Floats) -> Bounds:
        low, high = self._widened(low, high)
        for link in self.links:
            low, high = self._widened(*link.bounds(low, high))
        return low, high

    def _widened(self, low: Floats, high: Floats) -> Bounds:
        return low * (1 - np.sign(low) * self.rounding), high * (1 + np.sign(high) * self.rounding)

    @cached_property
    def rounding(self) -> float:
        return max(leaf.rounding for leaf in self.walk() if isinstance(leaf, Sums))

    @cached_property
    def is_steep(self) -> bool:
        """Whether it may magnify the sums' rounding far more in some rows than in others."""
        links = [part for part in self.walk() if not isinstance(part, Sums | Affine)]
        return len(links) > 1 or not all(isinstance(x, Logistic | Softmax) for x in links)

    def as_matrix(self, count: int) -> Floats | None:
        """Return what so many sums are multiplied by, or None unless that is all it does."""
        if not all(isinstance(part, Affine | Sums) for part in self.walk()):
            return None
        return self._linear_part(np.eye(count))

    def _linear_part(self, sums: Floats) -> Floats:
        # Not as a difference of two outputs, where a large constant would swallow a small weight.
        total = np.zeros((len(sums), len(self.offsets)))
        for term, matrix in self.terms:
            own = term._linear_part(sums) if isinstance(term, Formula) else sums[:, term.place]
            total += own @ matrix
        for link in self.links:
            assert isinstance(link, Affine)
            total *= link.scale
        return total

    def of_second_class(self) -> "Formula":
        """Return, of two classes, the second's output alone."""
        if self.width == 1:
            return self
        if self.ends_in(Softmax):
            return Formula.mix([(self.before(-1), np.array([[-1.0], [1.0]]))]).then(Logistic())
        return Formula.mix([(self, np.array([[0.0], [1.0]]))])

    def simplified(self, ranges: Callable[[], Bounds]) -> Self:
        """Cancel each logistic or softmax that is followed by its inverse, unless it may saturate.

        Logits may come out shifted alike. `ranges` gives the least and the most of the sums.
        """
        formula = self.before(0).with_terms(
            lambda term: term.simplified(ranges) if isinstance(term, Formula) else term
        )
        limit = _LARGEST_IN_SINGLE if self.rounding > 1e-8 else _LARGEST_IN_DOUBLE
        for link in self.links:
            if isinstance(link, Logits) and formula.ends_in(Logistic, Softmax):
                ends = np.hstack([*formula.before(-1).bounds(*ranges()), [[0]]])
                if (np.ptp(ends) if formula.width > 1 else abs(ends).max()) <= limit:
                    formula = formula.before(-1)
                    continue
            formula = formula.then(link)
        return formula


def _times(values: Floats, matrix: Floats) -> Floats:
    # A product of matrices is several times slower at this size.
    return values * matrix[0] if len(matrix) == 1 else values @ matrix
