"""A row's minimal flip sets and sufficient reason, from an oracle's answers.

A set of attributes is an integer with a bit for each, and the strongest attribute is the lowest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import compress, count
from operator import or_
from typing import NamedTuple, Protocol

import numpy as np

from whycheck._arrays import Indices, Mask
from whycheck.proofs.oracle import CALL, NO, Answer, Oracle

_TO_GROW, _TO_SHRINK = 3, 100
"""The nodes that it is worth to learn that a larger set still fails, or a smaller still flips."""
_SHARES = 0.015, 0.01, 0.95
"""What one question about a sufficient reason may take of the nodes left, in each pass."""
_SEEDED = 4
"""From this size, sets are many enough that seeds repay the work of finding them."""
_DIGITS = bytes.maketrans(b"01", b"\0\1")


@dataclass(eq=False)
class _Family:
    """A list of sets. Any choice of them is an integer too, with a bit for each set."""

    holding: list[int]
    """For each attribute, the sets that hold it."""
    sets: list[int] = field(default_factory=list)

    def add(self, members: int) -> None:
        for each in bits(members):
            self.holding[each] |= 1 << len(self.sets)
        self.sets.append(members)

    def missed_by(self, members: int) -> int:
        """Return the sets that hold none of these."""
        met = reduce(or_, compress(self.holding, _flags(members)), 0)
        return ((1 << len(self.sets)) - 1) ^ met

    def met_by(self, members: int) -> tuple[int, int, int]:
        """Return the sets that hold at least one of these, two, and three."""
        once = twice = thrice = 0
        for each in bits(members):
            sets = self.holding[each]
            once, twice, thrice = once | sets, twice | once & sets, thrice | twice & sets
        return once, twice, thrice


def bits(members: int) -> Iterator[int]:
    """Yield the positions of a set's members, from the lowest."""
    return compress(count(), _flags(members))


def _flags(members: int) -> bytes:
    """Return a 0 or 1 for each position, which is quicker than a loop over the bits."""
    return bin(members)[:1:-1].encode().translate(_DIGITS)


class Asker(Protocol):
    """What the search for sets needs of an `Oracle`."""

    left: int

    @property
    def at(self) -> Indices: ...

    def ask(self, free: Sequence[int], is_open: Mask, most: int | None = None) -> Answer: ...

    def seeds(self, attribute: int) -> list[set[int]]: ...


class FlipSets:
    """Finds a row's minimal flip sets by growing size, and asks only what it cannot infer.

    A new one holds no flip set that is known, and meets every sufficient set that is known.
    """

    def __init__(self, oracle: Asker, attributes: Sequence[int], is_open: Mask) -> None:
        self._oracle, self._attributes, self._is_open = oracle, attributes, is_open
        self._all = self._wanted = (1 << len(attributes)) - 1
        self._flips, self._sufficient = (_Family([0] * len(attributes)) for _ in range(2))
        self._witnesses: dict[int, Indices] = {}
        self._seeds: dict[int, list[int]] = {}
        self._bit_of = {attribute: 1 << n for n, attribute in enumerate(attributes)}
        self.is_proven = True
        """Whether every question that mattered has been answered."""
        self.has_larger = bool(attributes)
        """Whether there may be a set beyond the last size that was tried."""

    def forget(self, attributes: Sequence[int]) -> None:
        """Stop looking for sets that have only such attributes."""
        self._wanted &= ~sum(self._bit_of[each] for each in attributes)

    def of_size(self, size: int, *, only_minimal: bool) -> Iterator[Indices]:
        """Yield a witness for each set. All smaller sizes must have been tried.

        Unless `only_minimal`, it gives a set even if a smaller one inside it is undecided.
        """
        self.has_larger = False
        if size == 2 and self.of_all().is_no:
            self.is_proven = True
            return
        for members in self._candidates(size):
            witness, is_known = self._ask(members)
            if witness is None:
                self.is_proven, self.has_larger = self.is_proven and is_known, True
                # Single attributes are quicker to try in turn than to rule out together.
                if is_known:
                    failing = self._grown(members) if size > 1 else members
                    self._sufficient.add(self._all ^ failing)
                continue
            # A smaller flip set inside it has no wanted attribute, or it would be known by now.
            weakest = (members & self._wanted).bit_length() - 1
            smaller, is_known = self._ask(members ^ (1 << weakest))
            self.is_proven &= is_known
            if smaller is not None:
                witness = self.shrunk(smaller)
            if (is_known and smaller is None) or not only_minimal:
                yield witness

    def of_all(self) -> Answer:
        """Ask whether all the attributes together can change the class."""
        return self._ask(self._all, self._oracle.left // 4)

    def shrunk(self, witness: Indices, most: int = _TO_SHRINK) -> Indices:
        """Return a witness that changes as few of the same attributes as is quick to find."""
        for each in reversed(list(bits(self._changed(witness)))):
            if (flipping := self._changed(witness)) >> each & 1:
                smaller = self._ask(flipping ^ 1 << each, most).witness
                witness = witness if smaller is None else smaller
        return witness

    def _candidates(self, size: int) -> Iterator[int]:
        """Yield the sets of this size that may be new minimal ones."""
        if size < _SEEDED or self._wanted == self._all:
            yield from self._extended(0, self._all, size)
            return
        rest = self._all
        for each in bits(self._wanted):
            for members in self._from_seeds(each, rest, size) if self._wanted >> each & 1 else ():
                yield members
                if not self._wanted >> each & 1:
                    break
            else:
                rest ^= self._wanted & 1 << each

    def _from_seeds(self, member: int, rest: int, size: int) -> Iterator[int]:
        """Yield the candidates among the rest with this member. They must hold one of its seeds."""
        if member not in self._seeds:
            known = self._bit_of.keys()
            seeds = self._oracle.seeds(self._attributes[member])
            self._seeds[member] = [
                sum(map(self._bit_of.__getitem__, each)) for each in seeds if each <= known
            ]
        for seed in self._seeds[member]:
            if seed & ~rest:
                continue
            if (room := size - seed.bit_count()) > 0:
                yield from self._extended(seed, rest ^ seed, room)
            elif room == 0:
                yield seed
            else:
                self.has_larger = True

    def _extended(self, chosen: int, rest: int, room: int) -> Iterator[int]:
        """Yield the candidates that add `room` of the rest to those chosen."""
        oracle, flips, sufficient = self._oracle, self._flips, self._sufficient
        oracle.left -= 1 + len(self._attributes) * (len(flips.sets) + len(sufficient.sets)) // 2**14
        if oracle.left <= 0:
            self.is_proven = False
            return
        once, twice, _ = flips.met_by(self._all ^ chosen)
        if once.bit_count() < len(flips.sets):
            return
        for each in bits(rest) if (nearly := once ^ twice) else ():
            # A known flip set may be a candidate itself, but may not lie inside one.
            is_itself = room == 1 and chosen | 1 << each in self._witnesses
            if (flips.holding[each] & nearly).bit_count() > is_itself:
                rest ^= 1 << each
        branches = rest if chosen & self._wanted else rest & self._wanted
        # It must meet each sufficient set that it misses. The smallest gives the fewest branches.
        missed = sufficient.missed_by(chosen)
        once, twice, thrice = sufficient.met_by(rest)
        if missed & ~once:
            return
        if few := missed & ~twice or missed & ~thrice or missed:
            smallest = sufficient.sets[few.bit_length() - 1] & rest
            branches = min(branches, smallest, key=int.bit_count)
        for each in bits(branches):
            members, rest = chosen | 1 << each, rest ^ 1 << each
            if room > 1:
                yield from self._extended(members, rest, room - 1)
            elif members & self._wanted and not missed & ~sufficient.holding[each]:
                yield members
                missed = sufficient.missed_by(chosen)
            else:
                self.has_larger = True

    def _ask(self, members: int, most: int | None = None) -> Answer:
        if self._sufficient.missed_by(members):
            return NO
        if inside := self._flips.missed_by(self._all ^ members):
            return Answer(self._witnesses[self._flips.sets[inside.bit_length() - 1]])
        answer = self._oracle.ask(self._named(members), self._is_open, most)
        if answer.witness is not None:
            self._witnesses[changed := self._changed(answer.witness)] = answer.witness
            self._flips.add(changed)
        return answer

    def _holds_a_flip_set(self, members: int) -> bool:
        """Tell whether a smaller set inside this one is known to flip."""
        return self._flips.missed_by(self._all ^ members).bit_count() > (members in self._witnesses)

    def _grown(self, failing: int) -> int:
        for each in reversed(list(bits(self._all ^ failing))):
            answer = self._ask(failing | 1 << each, _TO_GROW)
            if not answer.is_known:
                # The stronger attributes would be no easier.
                break
            failing |= answer.is_no << each
        return failing

    def _changed(self, witness: Indices) -> int:
        # One that only follows another is not among the attributes.
        changed = (witness != self._oracle.at).nonzero()[0].tolist()
        return sum(self._bit_of.get(n, 0) for n in changed)

    def _named(self, members: int) -> list[int]:
        return list(compress(self._attributes, _flags(members)))


class Sufficient(NamedTuple):
    held: Mask
    is_minimal: bool
    """Whether each of them is proven to be needed. They suffice either way."""


def sufficient_reason(oracle: Oracle) -> Sufficient:
    """Free the attributes from the weakest up, and hold those that would then allow a flip."""
    held, undecided = np.zeros(len(oracle.row), dtype=bool), oracle.movable[::-1]
    free: list[int] = []
    leads: dict[int, float] = {}
    oracle.renew()
    # Each gets a little at first, since with more attributes free it may have an easy witness. Then
    # the least likely to have one gets nearly all, as once it is freed the same holds for the rest.
    for share in _SHARES:
        asked, undecided = undecided, []
        for attribute in sorted(asked, key=leads.__getitem__) if leads else asked:
            most = max(int(share * oracle.left), min(oracle.left // 4, 2 * CALL), 1)
            witness, is_known = oracle.ask([*free, attribute], oracle.is_open, most)
            if witness is not None:
                oracle.claim(oracle.codes(witness))
            held[attribute] = witness is not None or not is_known
            free += [] if held[attribute] else [attribute]
            undecided += [] if is_known else [attribute]
            leads[attribute] = oracle.best_lead
    return Sufficient(held, not undecided)
