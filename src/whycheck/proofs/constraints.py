"""The links and the requirement that tie one row's attributes to each other."""

from collections.abc import Collection
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from whycheck._arrays import Indices, Mask
from whycheck.proofs.ladders import CandidateValues, Ladders
from whycheck.rules.requirement import Conflict

Box = dict[int, Mask]
"""The candidates that some attributes may take. Every other attribute keeps its own value."""
Point = Indices
"""A candidate for each attribute."""


class Constraints:
    """Says which mixes of a row's candidates a change may be."""

    def __init__(self, ladders: Ladders, position: int) -> None:
        self.ladders = ladders
        self.position = position
        self._requirement = ladders.limits.requirement
        self.candidates = cache(lambda attribute: ladders.of(attribute, position))
        self.kinds = cache(lambda attribute: self.candidates(attribute).kinds())
        self._links: dict[int, list[tuple[int, Mask]]] = {}
        """For each attribute, the others that it is linked to, with their places x its own."""
        self._narrowed: dict[object, Box] = {}
        self._places = {n: int(self.candidates(n).places[0]) for n in ladders.limits.links.seen}
        self.followers: dict[int, list[int]] = {}
        """For each attribute, those that it determines. They move with it, as one change."""
        for first, second, _, is_allowed, determines, _ in ladders.limits.links.links:
            own = self._places[first], self._places[second]
            if not is_allowed[own]:
                is_allowed = is_allowed.copy()
                is_allowed[own] = True
            elif determines and own[0] >= 0:
                self.followers.setdefault(first, []).append(second)
            self._links.setdefault(first, []).append((second, is_allowed.T))
            self._links.setdefault(second, []).append((first, is_allowed))
        self.following = {n for some in self.followers.values() for n in some}

    def leaders(self, free: Collection[int]) -> set[int]:
        """Return those that count. Of two that determine each other, either frees both."""
        links = self.ladders.limits.links.links
        partners = (link.first for link in links if link.is_mutual and link.second in free)
        return {*free, *(n for n in partners if n in self.followers)} - self.following

    def narrow(self, box: Box) -> Box | None:
        """Drop the candidates that no value left to a linked attribute goes with, if any remain."""
        linked = {n: is_taken for n, is_taken in box.items() if n in self._links}
        key = tuple((n, is_taken.tobytes()) for n, is_taken in linked.items())
        if key not in self._narrowed:
            self._narrowed[key] = self._narrow(linked)
        box = box | self._narrowed[key]
        return box if all(map(np.count_nonzero, box.values())) else None

    def _narrow(self, box: Box) -> Box:
        waiting = list(box)
        while waiting:
            attribute = waiting.pop()
            supported: Any = True
            for other, is_allowed in self._links[attribute]:
                if other in box:
                    places = self.candidates(other).places[box[other]]
                    supported = supported & is_allowed[places].any(0)
                else:
                    supported = supported & is_allowed[self._places[other]]
            left = box[attribute] & supported[self.candidates(attribute).places]
            if np.count_nonzero(left) < np.count_nonzero(box[attribute]):
                box[attribute] = left
                waiting += [n for n, _ in self._links[attribute] if n in box and n not in waiting]
        return box

    def conflict(self, point: Point) -> Conflict | None:
        """Return None if a change may be this. Otherwise, some that fail for the same reason."""
        for attribute in point.nonzero()[0].tolist():
            for other, is_allowed in self._links.get(attribute, ()):
                places, own = self.candidates(attribute).places, point[other]
                place = self.candidates(other).places[own] if own else self._places[other]
                if not is_allowed[place, places[point[attribute]]]:
                    is_alike = self.candidates(other).places == place
                    return {other: is_alike, attribute: ~is_allowed[place, places]}
        if self._requirement is None:
            return None
        return self._requirement.conflict(lambda n: self.candidates(n).facts, point.tolist())

    def allows_all(self, box: Box) -> bool:
        """Tell whether a change may be any mix in the box."""
        tied, point = [n for n in box if n in self.ladders.limits.constrained], self.own_point()
        firsts = [np.unique(self.kinds(n)[box[n]], return_index=True)[1] for n in tied]
        choices = [box[n].nonzero()[0][first] for n, first in zip(tied, firsts, strict=True)]
        for chosen in product(*choices):
            point[tied] = chosen
            if self.conflict(point) is not None:
                return False
        return True

    def own_point(self) -> Point:
        return np.zeros(len(self.ladders.members), np.int64)

    def alike(self, attribute: int, candidate: int) -> Mask:
        """Mark the candidates that neither the model nor a constraint tells from this one."""
        found: CandidateValues = self.candidates(attribute)
        is_alike = found.bins == found.bins[candidate]
        if attribute in self.ladders.limits.constrained:
            is_alike &= self.kinds(attribute) == self.kinds(attribute)[candidate]
        return np.asarray(is_alike)


def without(box: Box, conflict: Conflict) -> list[Box]:
    """Cut what is left of a box, once a conflict that it meets is taken out, into boxes."""
    boxes, rest = [], dict(box)
    for attribute, is_inside in conflict.items():
        if attribute in box and np.count_nonzero(outside := box[attribute] & ~is_inside):
            boxes.append(rest | {attribute: outside})
            rest[attribute] = box[attribute] & is_inside
    return boxes
