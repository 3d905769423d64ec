"""The one question that every proof asks: can these attributes change this row's class?

The answer is a witness, a proven no, or undecided. A budget counts nodes and not seconds, so that
results repeat.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask
from whycheck._settings import BUDGET
from whycheck.games.case import Case
from whycheck.models.decision import DecisionRule
from whycheck.proofs.branch_and_bound import STEPS_PER_NODE
from whycheck.tables.discretizer import Rows

MAX_ENUMERATED = 2**20
"""Up to this many possible rows, all can be tried."""
QUERY = 25
"""The nodes that it counts as, to ask the model itself about a row."""
CALL = 1_000
"""The least that one call to it counts as, since that takes milliseconds however few the rows."""
TOO_CLOSE = -1
"""Stands for the class of a row whose lead may be rounding."""
_QUANTILES, _VALUES_FOR_PULLS = (0, 0.25, 0.5, 0.75, 1), 12


class Answer(NamedTuple):
    witness: Indices | None = None
    """The bins of a row of another class."""
    is_known: bool = True

    @property
    def is_no(self) -> bool:
        return self.witness is None and self.is_known


NO, UNKNOWN = Answer(), Answer(is_known=False)


class Ranges(NamedTuple):
    """Bounds on a rival's lead in two rows that differ in one attribute, and where to cut them."""

    least_first: float
    most_second: float
    can_rise: bool
    """Whether it may be larger in the second row than in the first."""
    spread: float
    """How much the cut would settle; 0 if nothing is left to."""
    attribute: int
    side: Mask
    """The attribute's bins on one side of the cut."""
    nodes: int
    """What working this out counts as."""

    def shifted(self, offset: float) -> Self:
        return self._replace(
            least_first=self.least_first + offset, most_second=self.most_second + offset
        )


class Claim(NamedTuple):
    """A row that is said not to have some class."""

    row: Codes
    excluded: int
    numbers: Floats | None = None
    """As in `Rows`."""
    becomes: int = -1
    """The class that it is said to have, if any."""


@dataclass(eq=False, kw_only=True)
class Prover(ABC):
    """Searches one model. Levels that it is known to treat alike form a bin.

    Bins are numbered through all the attributes, so one mask says what every attribute may take.
    """

    case: Case
    budget: int = BUDGET
    max_states: int = MAX_ENUMERATED
    domain: list[Codes] | None = None
    """For each attribute, the levels that proofs range over, if they are more than `seen`."""
    claims: list[Claim] = field(default_factory=list)
    """The witnesses that answers rest on."""

    @property
    @abstractmethod
    def method(self) -> str:
        """How it works, for people."""

    def for_case(self, case: Case, budget: int) -> Self:
        """Return a prover of other rows, which shares only this one's unchanging tables."""
        # Asked for here, so that they are worked out once for all the copies.
        _ = self.examples, self.is_open, self.is_small, self.single_changes
        prover = copy(self)
        prover.case, prover.budget, prover.claims = case, budget, []
        return prover

    @property
    def levels(self) -> list[Codes]:
        """For each attribute, the codes that proofs range over."""
        return self.domain or self.seen

    @cached_property
    def seen(self) -> list[Codes]:
        """For each attribute, the codes that the background offers."""
        if self.case.user:
            # Levels that only the other explained rows bring must not change this row's answer.
            return self.case.seen
        return [
            seen if each.numeric else np.arange(len(each.levels), dtype=np.int32)
            for each, seen in zip(self.case.attributes, self.case.seen, strict=True)
        ]

    @cached_property
    def bins(self) -> Sequence[Codes]:
        """For each attribute, each level's bin, counted from that attribute's start."""
        return [np.arange(size, dtype=np.int32) for size in self.case.queries.sizes]

    @cached_property
    def starts(self) -> Indices:
        return np.cumsum([0, *(int(each.max()) + 1 for each in self.bins)])

    @cached_property
    def examples(self) -> Codes:
        """For each bin, a level in it: if possible the background's, or else one of `levels`."""
        examples = np.empty(self.starts[-1], dtype=np.int32)
        for n, bins in enumerate(self.bins):
            for levels in (np.arange(len(bins)), self.levels[n], self.seen[n]):
                examples[self.starts[n] + bins[levels[::-1]]] = levels[::-1]
        return examples

    @cached_property
    def is_open(self) -> Mask:
        """The bins that proofs range over."""
        return self.mark_bins(self.levels)

    def mark_bins(self, levels: list[Codes]) -> Mask:
        """Mark the bins that hold these levels of each attribute."""
        is_marked = np.zeros(self.starts[-1], dtype=bool)
        for start, bins, own in zip(self.starts, self.bins, levels, strict=False):
            is_marked[start + bins[own]] = True
        return is_marked

    @cached_property
    def choices(self) -> list[Codes]:
        """For each attribute, a level of each bin that proofs range over."""
        by_attribute = (np.split(each, self.starts[1:-1]) for each in (self.examples, self.is_open))
        return [levels[is_open] for levels, is_open in zip(*by_attribute, strict=True)]

    @cached_property
    def grid(self) -> list[Codes]:
        """`levels`, but of a number only its quartiles, its extremes and a missing value."""
        grid = list(self.levels)
        for position, attribute in enumerate(self.case.attributes):
            if attribute.numeric:
                seen = self.case.training[:, position]
                # A missing value has the last code, and must not pass for the largest number.
                missing = np.asarray(np.isnan(attribute.numbers()).any(axis=1))[seen]
                known = seen if missing.all() else seen[~missing]
                quantiles = np.quantile(known, _QUANTILES, method="nearest")
                grid[position] = np.union1d(quantiles, seen[missing][:1]).astype(np.int32)
        return grid

    @cached_property
    def is_small(self) -> bool:
        """Whether every possible row can be asked about."""
        return math.prod(map(len, self.levels)) <= self.max_states

    @cached_property
    def single_changes(self) -> tuple[Indices, Codes]:
        """A few levels of each attribute, from end to end; and before them, whose each is."""
        few = [each[:: -(-len(each) // _VALUES_FOR_PULLS)] for each in self.grid]
        return np.repeat(np.arange(len(few)), list(map(len, few))), np.concatenate(few)

    def decide(self, rows: Codes) -> Indices:
        """Return the classes of many rows, by the fastest means that is exact."""
        return self.case.model.outputs.decide(self.case.queries.deciding.at(rows))

    def real_classes(self, rows: Codes) -> Indices:
        user = self.case.user
        return user.own_classes(rows) if user else self.case.model.decide(rows)

    def confirms_claims(self, predict: Callable[[Rows], Indices] | None = None) -> bool:
        """Tell whether the real model agrees with all the `claims`. `predict` may ask it."""
        if not self.claims:
            return True
        rows, excluded, numbers, becomes = zip(*self.claims, strict=True)
        blank, user = np.full(len(rows[0]), np.nan), self.case.user
        given = np.array([blank if n is None else n for n in numbers])
        claimed = Rows(self.case.attributes, np.array(rows), given)
        if predict:
            classes = predict(claimed)
        elif user:
            classes = user.over(claimed.exact).own_classes(claimed.exact.codes)
        else:
            classes = self.real_classes(claimed.codes)
        return bool(np.where(np.less(becomes, 0), classes != excluded, classes == becomes).all())

    @abstractmethod
    def oracle(self, row: Codes, own: int) -> "Oracle":
        """Return the oracle for a row of that class."""


@dataclass(eq=False, kw_only=True)
class SumProver(Prover):
    """Searches a model whose class follows from sums."""

    rule: DecisionRule

    @abstractmethod
    def ranges(self, own: int, rival: int, attribute: int, domains: Mask) -> Ranges:
        """Bound a rival's lead in two rows. `domains` is the bins that each may take."""


@dataclass(eq=False)
class Oracle(ABC):
    """Answers questions about one row, until it has no nodes left."""

    prover: Prover
    row: Codes
    own: int
    """The row's class."""
    left: int = 0
    """The nodes that remain for the question at hand."""
    best_lead: float = 0
    """How near another class came in the last long search, where that is known."""
    rival: int | None = None
    """The only class that a no must rule out, if not all. A witness may still have another."""
    _verdicts: dict[bytes, bool] = field(default_factory=dict)

    @abstractmethod
    def flip(self, free: Sequence[int], is_open: Mask, most: int) -> Answer:
        """Find whether open bins of these attributes give another class, within `most` nodes."""

    def ask(self, free: Sequence[int], is_open: Mask, most: int | None = None) -> Answer:
        """Do as `flip`, within what is left. By default, one hard question cannot take it all."""
        if not free or self.left <= 1:
            return UNKNOWN if free else NO
        return self.flip(free, is_open, min(most or self.left // 2, self.left))

    def renew(self) -> None:
        """Start another question, with the whole budget."""
        self.left = self.prover.budget

    @cached_property
    def at(self) -> Indices:
        """The row's own bins."""
        own = [bins[code] for bins, code in zip(self.prover.bins, self.row, strict=True)]
        return np.asarray(self.prover.starts[:-1] + own)

    @cached_property
    def is_open(self) -> Mask:
        """The bins that the row may take: its own, and those that proofs range over."""
        is_open = self.prover.is_open.copy()
        is_open[self.at] = True
        return is_open

    @cached_property
    def movable(self) -> list[int]:
        """The attributes with another bin to take, from the strongest pull to the weakest."""
        choices = np.add.reduceat(self.is_open, self.prover.starts[:-1], dtype=np.int64)
        return self.by_strength(np.flatnonzero(choices > 1).tolist())

    def by_strength(self, attributes: list[int]) -> list[int]:
        pulls, named = self._pulls, self.prover.case.attributes
        # By name among equals, so that no answer depends on the order of the columns.
        return sorted(attributes, key=lambda n: (-pulls[n], named[n].name))

    @cached_property
    def _pulls(self) -> list[float]:
        return list(self.pulls().round(9))

    def is_rival(self, classes: Indices) -> Mask:
        return np.asarray(classes != self.own if self.rival is None else classes == self.rival)

    def classes(self, bins: Indices, *, settles: bool = True) -> Indices:
        """Return the classes of rows of bins. If it `settles`, the model judges any `TOO_CLOSE`."""
        prover, rows = self.prover, self.codes(bins)
        if not isinstance(prover, SumProver):
            return prover.decide(rows)
        classes, leads = prover.rule.decide(rows)
        self.left -= 4 + int(len(rows) * prover.rule.parts.steps_per_row) // STEPS_PER_NODE
        is_own = (bins == self.at).all(axis=1)
        classes[is_close := (leads <= prover.rule.slack) & ~is_own] = TOO_CLOSE
        if settles and is_close.any():
            classes[is_close] = self._settled(rows[is_close])
        return np.where(is_own, self.own, classes)

    def pulls(self) -> Floats:
        """Estimate how far each attribute alone can lower the output for the row's class."""
        owners, levels = self.prover.single_changes
        tried = np.repeat(self.row[None], len(owners), axis=0)
        tried[np.arange(len(owners)), owners] = levels
        outputs = self.prover.case.model.predict(tried, "logit")[:, self.own]
        return -np.minimum.reduceat(outputs, np.flatnonzero(np.diff(owners, prepend=-1)))

    def seeds(self, attribute: int) -> list[set[int]]:
        """Return starting sets. Every minimal flip set with the attribute contains one."""
        return [{attribute}]

    def codes(self, bins: Indices) -> Codes:
        """Turn rows of bins into rows that differ from this one only where their bins do."""
        return np.where(bins == self.at, self.row, self.prover.examples[bins])

    def claim(self, row: Codes) -> None:
        """Note a witness, for the real model to confirm."""
        self.prover.claims.append(Claim(row, self.own))

    def judged(self, doubts: Indices) -> Iterator[Indices]:
        """Yield those of these rows of bins to which the real model gives another class."""
        # A row that sits on the boundary may round either way, but it is no witness against itself.
        doubts = doubts[(doubts != self.at).any(axis=1)]
        if new := [each for each in doubts if each.tobytes() not in self._verdicts]:
            flips = self._settled(self.codes(np.array(new))) != self.own
            self._verdicts.update(zip((each.tobytes() for each in new), flips, strict=True))
        return (each for each in doubts if self._verdicts[each.tobytes()])

    def _settled(self, rows: Codes) -> Indices:
        """Return the real classes of rows at the boundary, and count what that costs."""
        model = self.prover.case.model
        outputs = model.exact_outputs(rows)
        classes, is_open = model.outputs.decide(outputs), np.isnan(outputs[:, 0])
        if is_open.any():
            classes[is_open] = self.prover.real_classes(rows[is_open])
        self.left -= max(CALL if is_open.any() else QUERY, QUERY * int(is_open.sum()), len(rows))
        return classes
