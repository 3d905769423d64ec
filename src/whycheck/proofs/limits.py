"""What a change may do, by the positions of attributes and the codes of levels."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from whycheck._arrays import Codes, Floats
from whycheck.proofs.plausible import AttributeLinks
from whycheck.rules.requirement import Requirement


class Step(NamedTuple):
    """The least and the most that a move may add: each an amount plus a share of the value."""

    amounts: tuple[float, float]
    shares: tuple[float, float]

    def ends(self, own: float) -> Floats:
        """Return the values at which moves from this one end, less the noise of the sum."""
        with np.errstate(invalid="ignore"):
            ends = own + np.array(self.amounts) + abs(own) * np.array(self.shares)
        return np.array([end if end.is_integer() else float(f"{end:.14g}") for end in ends])


class Limit(NamedTuple):
    """What a change may do to one attribute, or to one member of a group. It may always stay."""

    direction: int = 0
    """1 for only up, and -1 for only down."""
    step: Step | None = None
    levels: Codes | None = None
    """The only codes to change to, if not all."""
    numbers: Floats | None = None
    """For an attribute whose codes stand for intervals."""
    span: tuple[float, float] | None = None
    """A range of numbers. `levels` has those in it, unless the codes stand for intervals."""

    @property
    def is_a_list(self) -> bool:
        return self.levels is not None and not self.span


@dataclass(frozen=True)
class Limits:
    """What a change may do. Attributes are given by position."""

    fixed: Collection[int] = ()
    by_attribute: Mapping[int, Limit] = field(default_factory=dict)
    by_member: Mapping[tuple[int, int], Limit] = field(default_factory=dict)
    step_ends: Mapping[int, Codes] = field(default_factory=dict)
    """The levels at which some rows' steps end. Each is offered to its own rows alone."""
    sampled: frozenset[int] = frozenset()
    """The attributes of whose range only some numbers are offered, though others may differ."""
    links: AttributeLinks = field(default_factory=AttributeLinks)
    requirement: Requirement | None = None
    toward: int | None = None
    wants_room: bool = False

    def of(self, attribute: int) -> Limit:
        return self.by_attribute.get(attribute, Limit())

    @cached_property
    def required(self) -> Collection[int]:
        """The attributes that the requirement reads."""
        return self.requirement.attributes if self.requirement else ()

    @cached_property
    def constrained(self) -> set[int]:
        """The attributes that a link or the requirement reads."""
        return {*self.links.seen, *self.required}

    @cached_property
    def determined(self) -> set[int]:
        """The attributes that determine another, or that another determines."""
        return {n for link in self.links.links if link.determines for n in link[:2]}

    @cached_property
    def kept_to_values(self) -> set[int]:
        """The attributes that take no number but the background's, or one that a limit names."""
        return {*self.links.seen, *self._uncut}

    @cached_property
    def pointwise(self) -> set[int]:
        """The attributes in which a value between two that a change may take is of no use."""
        listed = (n for n, limit in self.by_attribute.items() if limit.is_a_list)
        return {*self.determined, *self._uncut, *listed}

    @property
    def _uncut(self) -> Collection[int]:
        return self.requirement.uncut if self.requirement else ()
