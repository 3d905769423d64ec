"""One class's lead over another as a circuit of rising functions, and compiled bounds on it.

Each *gate* adds up an offset, some trees, some terms and what its children give, and gives its
parent `weight * link(sign(weight) * sum)`. That rises with the sum, whatever the sign. The first
gate has no parent, and its sum is the lead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from whycheck._arrays import Floats, Indices, Mask, compiled
from whycheck._errors import NotSupported
from whycheck.models import links
from whycheck.models.decision import DecisionRule
from whycheck.models.formula import Formula, Sums
from whycheck.proofs.leaves import Places

_LOGISTIC, _EXPONENTIAL, _LOGARITHM, _LOGIT, _PIECEWISE = range(5)
_KINDS: dict[type[links.Link], int] = {
    links.Logistic: _LOGISTIC,
    links.Exponential: _EXPONENTIAL,
    links.Logarithm: _LOGARITHM,
    links.Logit: _LOGIT,
}
_TINY, _BELOW_ONE, _LARGEST_POWER = links.TINY, float(np.nextafter(1, 0)), 600
_MOST_GATES, _PIECES, _HALVINGS, _ROUNDS, _STARTS = 2_000, 48, 12, 4, 4_096
_WORTH_A_SPLIT = 0.04
"""A gate's range is split if its line is this share of the bound too high."""
_LEAST_SLOPE = 0.01
"""As a share of the mean slope. It keeps a level link's trees in view when a cut is chosen."""
_kernel = partial(compiled, reorders=False)


@dataclass(eq=False)
class _Gate:
    """A gate that is being wired. Those that it adds come after it in `gates`."""

    gates: list["_Gate"]
    weights: Floats
    """For each of the model's sums, its part in this gate's."""
    rounding: float
    parent: int = -1
    weight: float = 1
    kind: int = _PIECEWISE
    points: tuple[Floats, Floats] = links.STEP
    offset: float = 0
    slack: float = 0

    def add(self, term: Formula | Sums, weights: Floats) -> None:
        """Add a term's outputs, times these weights."""
        if not weights.any():
            return
        if isinstance(term, Sums):
            self.weights[term.place] += weights
            self.offset += (weights * term.offsets).sum()
            self.slack += (abs(weights) * term.slack).sum()
        elif not term.links:
            self._shift(weights * term.offsets)
            for inner, matrix in term.terms:
                self.add(inner, matrix @ weights)
        elif isinstance(link := term.links[-1], links.Affine):
            self._shift(weights * link.shift)
            self.add(term.before(-1), weights * link.scale)
        elif isinstance(link, links.Logits):
            self.add(term.before(-1).then(link.guard, link.inverse), weights)
        else:
            for column in np.flatnonzero(weights).tolist():
                self._add_column(link, term.before(-1), column, weights[column])

    def _shift(self, constants: Floats) -> None:
        self.offset += constants.sum()
        self.slack += self.rounding * abs(constants).sum()

    def _add_column(self, link: links.Link, inner: Formula, column: int, weight: float) -> None:
        columns = np.eye(inner.width)
        own, others = columns[column], np.delete(columns, column, axis=0)

        def of(weights: Floats) -> Callable[[_Gate, float], None]:
            return lambda gate, sign: gate.add(inner, sign * weights)

        if type(link) in _KINDS:
            of(own)(*self._child(_KINDS[type(link)], weight))
        elif isinstance(link, links.Piecewise):
            of(own)(*self._child(_PIECEWISE, weight, link.points[column]))
        elif isinstance(link, links.Vote):
            # It wins if it beats each of the others.
            wins, sign = self._child(_PIECEWISE, weight)
            wins.offset -= sign * max(len(others) - 0.5, 0)
            for other in others:
                of(own - other)(*wins._child(_PIECEWISE, sign))
            of(own * (not len(others)))(wins, sign)
        elif isinstance(link, links.Softmax):
            # Its share is the logistic of -log(sum(exp(other - own))).
            share, sign = self._child(_LOGISTIC, weight)
            odds, sign = share._child(_LOGARITHM, -sign)
            for other in others:
                of(other - own)(*odds._child(_EXPONENTIAL, sign))
        elif isinstance(link, links.Shares):
            share, sign = self._child(_LOGISTIC, weight)
            of(own)(*share._child(_LOGARITHM, sign))
            of(1 - own)(*share._child(_LOGARITHM, -sign))
        else:
            name = getattr(link, "name", type(link).__name__)
            raise NotSupported(f"a member's output goes through `{name}`, which has no bounds")

    def _child(
        self, kind: int, weight: float, points: tuple[Floats, Floats] = links.STEP
    ) -> tuple["_Gate", float]:
        """Add a link times a weight. Return its gate, and the sign of what goes into that."""
        if len(self.gates) == _MOST_GATES:
            raise NotSupported("it has too many members and classes to search")
        blank, parent = np.zeros_like(self.weights), self.gates.index(self)
        self.gates.append(_Gate(self.gates, blank, self.rounding, parent, weight, kind, points))
        # The library rounds what a link gives. For an exponential, that is a shift of its input.
        sizes = {_LOGISTIC: 1, _EXPONENTIAL: 0, _PIECEWISE: abs(points[1]).max()}
        self.slack += self.rounding * abs(weight) * sizes.get(kind, 40)
        self.gates[-1].slack += self.rounding * (kind == _EXPONENTIAL)
        return self.gates[-1], np.sign(weight)


class Circuit(NamedTuple):
    """The gates, each after its parent, and room to work."""

    parents: Indices
    kinds: Indices
    weights: Floats
    offsets: Floats
    slacks: Floats
    """How far the library's own sum at each gate may be off, by rounding."""
    point_starts: Indices
    points: Floats
    """The inputs of all the piecewise links' points, and then their outputs."""
    tree_gates: Indices
    term_gates: Indices
    terms: Floats
    """For each of `term_gates`, what each bin adds."""
    tops: Floats
    """Term gates x attributes: the most that an open bin adds."""
    sums: Floats
    """5 x gates: each sum's least and most, the lead's slope in it, and how `relax` sees it."""
    limits: Floats
    """For each node of the search, the least that it allows each sum; and the most."""

    @classmethod
    def wire(cls, rule: DecisionRule, own: int, rival: int) -> tuple[Self, Floats]:
        """Make the gates of a rival's lead, and the matrix from the model's sums to theirs."""
        count = rule.parts.outputs
        formula = rule.formula or Formula.of(Sums(slice(None)), count)
        gates: list[_Gate] = []
        gates.append(_Gate(gates, np.zeros(count), formula.rounding, slack=rule.slack))
        gates[0].offset = rule.offsets[rival] - rule.offsets[own]
        gates[0].add(formula, rule.mix[:, rival] - rule.mix[:, own])
        none = np.zeros(0, np.int64)
        circuit = cls(
            parents=np.array([gate.parent for gate in gates]),
            kinds=np.array([gate.kind for gate in gates]),
            weights=np.array([gate.weight for gate in gates], np.float64),
            offsets=np.array([gate.offset for gate in gates], np.float64),
            slacks=np.array([gate.slack for gate in gates], np.float64),
            point_starts=np.cumsum([0, *(len(gate.points[0]) for gate in gates)]),
            points=np.hstack([gate.points for gate in gates], dtype=np.float64),
            tree_gates=none,
            term_gates=none,
            terms=np.zeros((0, 0)),
            tops=np.zeros((0, 0)),
            sums=np.zeros((0, 0)),
            limits=np.zeros((0, 0, 0)),
        )
        return circuit, np.column_stack([gate.weights for gate in gates])

    def with_room(self, attributes: int, nodes: int) -> Self:
        """Return a copy that can be worked in at the same time as this one."""
        gates = len(self.parents)
        limits = np.empty((nodes, 2, gates))
        return self._replace(
            tops=np.zeros((len(self.terms), attributes)), sums=np.zeros((5, gates)), limits=limits
        )


@_kernel
def _given(circuit: Circuit, gate: int, total: float) -> float:
    """Return what a gate with this sum gives its parent."""
    kind, weight = circuit.kinds[gate], circuit.weights[gate]
    value = total if weight > 0 else -total
    if kind == _LOGISTIC:
        value = 1 / (1 + np.exp(min(-value, _LARGEST_POWER)))
    elif kind == _EXPONENTIAL:
        value = np.exp(min(value, _LARGEST_POWER))
    elif kind == _LOGARITHM:
        value = np.log(max(value, _TINY))
    elif kind == _LOGIT:
        value = np.log(max(value, _TINY)) - np.log1p(-min(value, _BELOW_ONE))
    else:
        inputs, outputs = circuit.points[0], circuit.points[1]
        low, high = circuit.point_starts[gate], circuit.point_starts[gate + 1] - 1
        if value <= inputs[low] or value >= inputs[high]:
            return float(weight * outputs[low if value <= inputs[low] else high])
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if inputs[middle] <= value else (low, middle)
        share = (value - inputs[low]) / (inputs[high] - inputs[low])
        value = outputs[low] + share * (outputs[high] - outputs[low])
    return float(weight * value)


@_kernel
def complete(circuit: Circuit, sums: Floats, side: float) -> float:
    """Add all else to each gate's sum of trees and terms, and return the lead.

    It is a lower bound on the library's own if `side` is -1, and an upper one if it is 1.
    """
    for gate in range(len(sums) - 1, -1, -1):
        sums[gate] += circuit.offsets[gate] + side * circuit.slacks[gate]
        if gate:
            sums[circuit.parents[gate]] += _given(circuit, gate, sums[gate])
    return float(sums[0])


@_kernel
def largest_rise(circuit: Circuit, lows: Floats, highs: Floats, rises: Floats) -> float:
    """Bound the lead's rise, from each gate's range and the most that its own sum can rise."""
    for gate in range(len(rises) - 1, 0, -1):
        step, gain = (highs[gate] - lows[gate]) / _STARTS, 0.0
        for start in lows[gate] + step * np.arange(_STARTS if rises[gate] > 0 else 0):
            end = min(start + step + rises[gate], highs[gate])
            gain = max(gain, _given(circuit, gate, end) - _given(circuit, gate, start))
        rises[circuit.parents[gate]] += gain
    return float(rises[0])


@_kernel
def add_up(circuit: Circuit, sums: Floats, by_tree: Floats, row: Indices) -> None:
    """Write each gate's sum of its trees, which have these values, and its terms at these bins."""
    for gate in range(len(sums)):
        sums[gate] = 0
    for tree in range(len(by_tree)):
        sums[circuit.tree_gates[tree]] += by_tree[tree]
    for term in range(len(circuit.terms)):
        for own in row:
            sums[circuit.term_gates[term]] += circuit.terms[term, own]


@_kernel
def relax(
    circuit: Circuit,
    node: int,
    ends: Floats,
    starts: Places,
    domain: Mask,
    row: Indices,
    free: Indices,
    scales: Floats,
    losses: Floats,
) -> tuple[float, float, int, int, float]:
    """Bound the lead by a linear function, wherever it may be positive in a node of the search.

    `ends` has each tree's least value there, and then its most. `scales` gets the slope in each
    tree, and `losses` how far each bin's terms lower the bound. It returns the bound; what in it
    may be rounding; an attribute whose terms still vary, or -1; and a gate whose range is worth
    splitting, or -1, with where.
    """
    lows, highs, slopes = circuit.sums[0], circuit.sums[1], circuit.sums[2]
    add_up(circuit, lows, ends[0], row)
    add_up(circuit, highs, ends[1], row)
    varying = _free_terms(circuit, starts, domain, row, free)
    if not _bound_gates(circuit, circuit.limits[node]):
        return -1.0, 0.0, varying, -1, 0.0
    bound, split, where, worst = highs[0], -1, 0.0, 0.0
    for gate in range(1, len(lows)):
        rise, gap, cut = _draw_line(circuit, gate, circuit.limits[node, 1, gate])
        bound += rise
        if gap > worst:
            split, where, worst = gate, cut, gap

    size = bound
    for tree in range(len(scales)):
        scales[tree] = slopes[circuit.tree_gates[tree]]
        size += scales[tree] * (ends[1, tree] - ends[0, tree])
    for attribute in free:
        losses[starts[attribute] : starts[attribute + 1]] = 0
        for term in range(len(circuit.terms)):
            top, slope = circuit.tops[term, attribute], slopes[circuit.term_gates[term]]
            for each in range(starts[attribute], starts[attribute + 1]):
                losses[each] += slope * (top - circuit.terms[term, each])
    split = split if worst > _WORTH_A_SPLIT * bound else -1
    return bound + 1e-10 * size, 1e-10 * size, varying, split, where


@_kernel
def _free_terms(circuit: Circuit, starts: Places, domain: Mask, row: Indices, free: Indices) -> int:
    """Let the free attributes' terms range over their bins. Return the widest of them, or -1."""
    varying, widest = -1, 0.0
    for term in range(len(circuit.terms)):
        terms, gate = circuit.terms[term], circuit.term_gates[term]
        for attribute in free:
            least, most = np.inf, -np.inf
            for each in range(starts[attribute], starts[attribute + 1]):
                if domain[each]:
                    least, most = min(least, terms[each]), max(most, terms[each])
            circuit.sums[0, gate] += least - terms[row[attribute]]
            circuit.sums[1, gate] += most - terms[row[attribute]]
            circuit.tops[term, attribute] = most
            if most - least > widest:
                varying, widest = attribute, most - least
    return varying


@_kernel
def _bound_gates(circuit: Circuit, limits: Floats) -> bool:
    """Do as `complete` for both sides, within the limits. Tell whether the lead may be positive."""
    lows, highs, slopes, bottoms, aims = circuit.sums
    for gate in range(len(lows) - 1, -1, -1):
        bottoms[gate] = lows[gate] + circuit.offsets[gate] - circuit.slacks[gate]
        lows[gate] = max(bottoms[gate], limits[0, gate] if gate else 0)
        highs[gate] = min(
            highs[gate] + circuit.offsets[gate] + circuit.slacks[gate], limits[1, gate]
        )
        if lows[gate] > highs[gate]:
            return False
        if gate:
            lows[circuit.parents[gate]] += _given(circuit, gate, lows[gate])
            highs[circuit.parents[gate]] += _given(circuit, gate, highs[gate])
    slopes[0], aims[0] = 1, lows[0]
    return True


@_kernel
def _draw_line(circuit: Circuit, gate: int, limit: float) -> tuple[float, float, float]:
    """Lay a line over what a gate gives, as low as may be where the lead would just reach 0.

    It returns how far that raises the bound, how far the line is too high there, and where it is
    highest above the link.
    """
    lows, highs, slopes, bottoms, aims = circuit.sums
    parent, low, high = circuit.parents[gate], lows[gate], highs[gate]
    top, above, slopes[gate], aims[gate] = _given(circuit, gate, high), high, 0, high
    if high >= limit or not slopes[parent]:
        return 0.0, 0.0, 0.0
    # All that the parent adds up is taken to fall by one share of its range.
    share = (highs[parent] - aims[parent]) / max(highs[parent] - bottoms[parent], _TINY)
    aim = top - share * (top - _given(circuit, gate, low))
    # The parent can spare only so much, even with all else at its best.
    needed = top - (highs[parent] - lows[parent]) - 1e-12 * (abs(top) + abs(highs[parent]))
    for _ in range(_HALVINGS if _given(circuit, gate, low) < needed else 0):
        middle = (low + above) / 2
        low, above = (middle, above) if _given(circuit, gate, middle) < needed else (low, middle)
    lows[gate], step = low, (high - low) / _PIECES
    if step <= _TINY:
        return 0.0, 0.0, 0.0

    values, over, at = np.empty(_PIECES + 1), np.empty(_PIECES + 1), 0
    for point in range(_PIECES + 1):
        values[point] = _given(circuit, gate, low + point * step) if point < _PIECES else top
        at += point < _PIECES - 1 and values[point] < aim
    # A line above these is above the link, which rises and, if it is the logistic, bends little.
    bend = abs(circuit.weights[gate]) * step**2 / 80
    is_smooth = circuit.kinds[gate] == _LOGISTIC and step < 1
    for point in range(_PIECES + 1):
        over[point] = values[point] + bend if is_smooth else values[min(point + 1, _PIECES)]
    mean = rise = (top - values[0]) / _PIECES
    for _ in range(_ROUNDS):
        left, right = _highest(over, rise, 0, at + 1), _highest(over, rise, at + 1, _PIECES + 1)
        rise = max((over[right] - over[left]) / (right - left), _LEAST_SLOPE * mean)
    rise = min(max(rise, 0), 1e100 * step / slopes[parent])
    touch = _highest(over, rise, 0, _PIECES + 1)
    start, weight = over[touch] - rise * touch, slopes[parent]
    slopes[gate], aims[gate] = weight * rise / step, low + at * step
    cut = left + (np.arange(left, right + 1) * rise - values[left : right + 1]).argmax()
    can_split = 0 < cut < _PIECES and step > circuit.slacks[gate]
    gap = (start + rise * at - values[at]) * can_split
    return weight * (start + rise * _PIECES - top), weight * gap, low + cut * step


@_kernel
def _highest(values: Floats, rise: float, first: int, end: int) -> int:
    """Return that of these points which a line with this rise a point meets first from above."""
    best = first
    for point in range(first + 1, end):
        best = point if values[point] - values[best] > rise * (point - best) else best
    return best


@_kernel
def add_cut_losses(
    circuit: Circuit, starts: Places, attribute: int, domain: Mask, halves: Floats
) -> None:
    """Add the terms' part to what either half of a cut loses, as a change at each bin."""
    first, end = np.int64(starts[attribute]), np.int64(starts[attribute + 1])
    for term in range(len(circuit.terms)):
        terms, slope = circuit.terms[term], circuit.sums[2, circuit.term_gates[term]]
        for half in range(2):
            least = -1.0
            for step in range(end - first):
                each = end - 1 - step if half else first + step
                loss = slope * (circuit.tops[term, attribute] - terms[each])
                if domain[each] and (least < 0 or loss < least):
                    halves[half, each] += loss - max(least, 0)
                    least = loss
