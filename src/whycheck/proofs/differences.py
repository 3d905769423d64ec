"""Bounds how far a sum can rise between two rows that differ in one attribute.

The difference is itself a sum of trees, over the attributes and a *twin* of that one, which has the
second row's value. Where both rows reach one leaf it is 0, so only the splits at which they part
count. The search of `branch_and_bound` then applies as it is.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, compiled, distinct_rows
from whycheck.models.additive import Additive
from whycheck.models.ensemble import NODE, Keys, Nodes, TreeEnsemble, goes_left
from whycheck.models.parts import TreesAndTerms
from whycheck.proofs.branch_and_bound import EXHAUSTED, FOUND, PAUSED, STEPS_PER_NODE, Stack, search
from whycheck.proofs.joint import JointProver
from whycheck.proofs.leaves import Leaves, Words, allowed_by
from whycheck.proofs.oracle import NO, UNKNOWN, Answer, SumProver
from whycheck.proofs.trees import runs_of

_LEFT, _RIGHT, _BOTH = 1, 2, 3
_MOST_NODES, _MOST_STEPS = 2**18, 2**28
_PRODUCTS = 2**12, 2**6, 1
"""The most pairs of leaves for which two subtrees are crossed. The first that fits is used."""
_ROUNDING = 1e-13
_DESCENT, _NEAR = 0.85, 0.02
"""Each proof keeps that share of the gap between the bounds, until it is this share of them."""


class _Shape(NamedTuple):
    """What lies above and below each node of some trees."""

    parents: Indices
    leaves: Indices
    bottoms: Floats
    tops: Floats


class _Layout(NamedTuple):
    """The bins that each attribute may take, and after them each twin."""

    starts: Indices
    order: Codes
    """The trees' own number for each bin."""
    examples: Codes


class Difference:
    """The rise of one weighted sum of a model's sums, from a first row to a second."""

    def __init__(self, prover: SumProver, attribute: int, weights: Floats, budget: int) -> None:
        self._attribute, self._width, self.left = attribute, len(prover.choices), budget
        self._choices, self._twins, parts = prover.choices, [attribute], prover.rule.parts
        sizes = prover.case.queries.sizes
        self._extend: Callable[[Codes], Codes] = np.asarray
        if isinstance(prover, JointProver):
            # A derived attribute may take any outcome, and if it has this parent, one in each row.
            self._choices = self._choices + prover.inner.choices[self._width :]
            self._twins += (self._width + prover.joint.parents[:, attribute].nonzero()[0]).tolist()
            parts, sizes, self._extend = prover.joint.inner, prover.joint.sizes, prover.joint.extend
        self.sum = parts = parts.times(weights[:, None])
        trees, terms = TreeEnsemble.of_nothing(sizes, 1), Additive.of([*map(np.zeros, sizes)])
        if isinstance(parts, TreesAndTerms):
            trees, terms = parts.trees, parts.terms
        self._trees = parts if isinstance(parts, TreeEnsemble) else trees
        terms = parts if isinstance(parts, Additive) else terms
        by_level = np.split(terms.values.ravel(), terms.starts[1:])
        self._terms = by_level[attribute]
        self._loose = sum(float(np.ptp(by_level[n])) for n in self._twins[1:])
        self.tiny = _ROUNDING * float(abs(self.sum.ranges()).sum() + abs(self._trees.values).max())
        """A rise no larger than this is rounding."""

    def rising_steps(self, firsts: Codes, seconds: Codes) -> Iterator[Codes | None]:
        """Yield, for each step between two levels that is not proven never to raise the sum, a
        pair of rows in which it may; or None, if the budget allows no answer."""
        rises = self._terms[seconds] - self._terms[firsts] + self._loose
        order = np.argsort(-rises, kind="stable")
        steps = np.column_stack([firsts, seconds])[order]
        for n in distinct_rows(self._trees.bins[self._attribute][steps])[0]:
            layout, least, answer = self._lay_out(*steps[n, :, None]), -rises[order[n]], UNKNOWN
            # Without products, which is quick, a model with monotone constraints is proven.
            if self.left > 0 and (trees := self._pair_up(layout, _PRODUCTS[-1:])):
                if trees.ceiling <= least + self.tiny:
                    continue
                trees = self._pair_up(layout, _PRODUCTS) or trees
                answer = self._ask(trees, least, self.left // 4)
            if not answer.is_no:
                yield None if answer.witness is None else self._pair(layout, answer.witness)

    def largest(self, pair: Codes) -> tuple[float, list[Codes]]:
        """Return a bound on the rise, and pairs that may come nearer to it than this one."""
        levels = self._choices[self._attribute]
        layout, terms = self._lay_out(levels, levels), self._terms[levels]
        offset = float(np.ptp(terms)) + self._loose
        pairs = [self._pair(layout, layout.starts[:-1])]
        pairs[0][:, self._attribute] = levels[[terms.argmin(), terms.argmax()]]
        if (trees := self._pair_up(layout, _PRODUCTS)) is None:
            return offset + self._widest_splits(), pairs
        first, second = self._trees.walk(self._extend(pair).copy())[:, 0]
        low, high, is_hard = max(second - first, 0), trees.ceiling, False
        while high - low > self.tiny and self.left > 0:
            is_last = not is_hard or high - low < _NEAR * high
            least = low if is_last else low + _DESCENT * (high - low)
            witness, is_known = self._ask(trees, least, self.left // (1 if is_hard else 8))
            if witness is not None:
                low = trees.at(witness)
                pairs.append(self._pair(layout, witness))
            elif is_known:
                high = least
            elif is_hard:
                break
            is_hard |= not is_known
        return offset + max(high, 0), pairs

    def _ask(self, trees: "_PairTrees", least: float, most: int) -> Answer:
        answer, spent = trees.exceed(least, self.tiny, max(most, 1))
        self.left -= spent
        return answer

    def _widest_splits(self) -> float:
        """Bound the trees' rise, by the leaves below the splits at which two rows may part."""
        spreads = np.zeros(len(self._trees.nodes))
        spreads[self._splits] = (self._shape.tops - self._shape.bottoms)[self._splits]
        return float(np.maximum.reduceat(spreads, self._trees.roots[:-1]).sum())

    @cached_property
    def _shape(self) -> _Shape:
        trees = self._trees
        return _Shape(*_measure(trees.nodes, trees.roots, trees.values[:, 0].copy()))

    @cached_property
    def _splits(self) -> Indices:
        nodes = self._trees.nodes
        return np.flatnonzero((nodes["left"] >= 0) & np.isin(nodes["attribute"], self._twins))

    @cached_property
    def _bins(self) -> list[tuple[Codes, Codes]]:
        return [self._binned(n, levels) for n, levels in enumerate(self._choices)]

    def _binned(self, attribute: int, levels: Codes) -> tuple[Codes, Codes]:
        """Return the bins of these levels, and a level of each."""
        bins = self._trees.bins[attribute][levels]
        first = distinct_rows(bins[:, None])[0]
        return bins[first], levels[first]

    def _lay_out(self, firsts: Codes, seconds: Codes) -> _Layout:
        bins = self._bins + [self._bins[n] for n in self._twins]
        bins[self._attribute] = self._binned(self._attribute, firsts)
        bins[len(self._bins)] = self._binned(self._attribute, seconds)
        order, examples = zip(*bins, strict=True)
        return _Layout(np.cumsum([0, *map(len, order)]), *map(np.concatenate, (order, examples)))

    def _pair(self, layout: _Layout, bins: Indices) -> Codes:
        pair = layout.examples[bins[[range(self._width)] * 2,]]
        pair[1, self._attribute] = layout.examples[bins[len(self._bins)]]
        return np.asarray(pair)

    def _pair_up(self, layout: _Layout, products: tuple[int, ...]) -> "_PairTrees | None":
        """Make the trees of the difference, with the first of these products that fits."""
        trees, seconds = self._trees, np.arange(len(self._bins))
        seconds[self._twins] = len(self._bins) + np.arange(len(self._twins))
        nodes, values = np.empty(_MOST_NODES, NODE), np.empty(_MOST_NODES)
        given = trees.nodes, trees.keys, trees.roots, self._shape, self._splits, seconds, layout
        for product in products:
            roots, steps = _pair_up(*given, product, nodes, values)
            self.left -= 4 + steps // STEPS_PER_NODE
            if len(roots):
                bins = tuple(np.split(layout.order, layout.starts[1:-1]))
                made, groups = slice(roots[-1]), np.array([0, len(roots) - 1])
                return _PairTrees(
                    TreeEnsemble(bins, trees.keys, nodes[made], values[made, None], roots, groups),
                    layout,
                )
        return None


class _PairTrees:
    """Trees whose sum is a difference, or more than it where two subtrees were not crossed."""

    def __init__(self, trees: TreeEnsemble, layout: _Layout) -> None:
        self._trees, self._layout = trees, layout
        self.ceiling = float(trees.ranges()[1, 0])

    def at(self, bins: Indices) -> float:
        row = (bins - self._layout.starts[:-1]).astype(np.int32)
        return float(self._trees.walk(row[None])[0, 0])

    @cached_property
    def _question(self) -> tuple[Leaves, Stack, Indices, Words]:
        starts, order, _ = self._layout
        runs = runs_of(self._trees, starts, order, 1)
        leaves = runs.leaves(self._trees.values[:, 0].copy())
        return leaves, Stack.of(runs), starts[:-1], allowed_by(leaves, starts[:-1])

    def exceed(self, least: float, tiny: float, most: int) -> tuple[Answer, int]:
        """Look for bins whose sum is clearly above `least`. Also return the nodes spent."""
        starts, end, top, spent = self._layout.starts, PAUSED, 0, 1
        free, is_open = np.arange(len(starts) - 1), np.ones(starts[-1], bool)
        while end == PAUSED:
            given = *self._question, -least - 2 * tiny, tiny, free, is_open
            end, _, nodes, top = search(*given, most - spent + 1, top, None, None)
            spent += nodes
        if end == FOUND:
            return Answer(self._question[1].found[0].copy()), spent
        return NO if end == EXHAUSTED else UNKNOWN, spent


@compiled
def _measure(
    nodes: Nodes, roots: Indices, values: Floats
) -> tuple[Indices, Indices, Floats, Floats]:
    """Return the fields of `_Shape`."""
    parents, leaves = np.full(len(nodes), -1), np.ones(len(nodes), np.int64)
    bottoms, tops, walked, count = values.copy(), values.copy(), np.empty_like(leaves), 0
    for root in roots[:-1]:
        walked[count], done, count = root, count, count + 1
        while done < count:
            at, done = walked[done], done + 1
            if nodes[at].left >= 0:
                for child in (nodes[at].left, nodes[at].right):
                    parents[child], walked[count], count = at, child, count + 1
    for at in walked[count - 1 :: -1]:
        left, right = nodes[at].left, nodes[at].right
        if left >= 0:
            leaves[at] = leaves[left] + leaves[right]
            bottoms[at], tops[at] = min(bottoms[left], bottoms[right]), max(tops[left], tops[right])
    return parents, leaves, bottoms, tops


@partial(compiled, inner=True)
def _ways(
    split: Any, attribute: int, keys: Keys, layout: _Layout, made: Nodes, path: Indices, depth: int
) -> tuple[int, int]:
    """Return the ways that a split sends the bins which follow a path, and the steps taken.

    The path is rows of (a made split on this attribute, whether it goes left there).
    """
    ways, steps = 0, 0
    for each in range(layout.starts[attribute], layout.starts[attribute + 1]):
        own = layout.order[each]
        way, steps = _LEFT if goes_left(split, keys, own) else _RIGHT, steps + 2
        for step in range(0 if ways & way else depth):
            steps += 2
            if goes_left(made[path[step, 0]], keys, own) != path[step, 1]:
                way = 0
                break
        ways |= way
        if ways == _BOTH:
            break
    return ways, steps


@compiled
def _pair_up(
    nodes: Nodes,
    keys: Keys,
    roots: Indices,
    shape: _Shape,
    splits: Indices,
    seconds: Indices,
    layout: _Layout,
    product: int,
    made: Nodes,
    values: Floats,
) -> tuple[Indices, int]:
    """Fill in the nodes and values of the difference. Return its roots, if it fits, and the steps.

    Each made node stands for a node of the first row and one of the second. `splits` is those on an
    attribute with a twin, and `seconds` the attribute that the second row has for each.
    """
    parents, leaves, bottoms, tops = shape
    may_part, path, steps = np.zeros(len(nodes), np.bool_), np.empty((len(nodes), 2), np.int64), 0
    for at in splits:
        first, spent = _ways(nodes[at], nodes[at].attribute, keys, layout, made, path, 0)
        second, more = _ways(nodes[at], seconds[nodes[at].attribute], keys, layout, made, path, 0)
        steps += spent + more
        while first | second == _BOTH and at >= 0 and not may_part[at]:
            may_part[at], at = True, parents[at]
    pairs, made_roots, trees = np.empty((len(made), 3), np.int64), np.zeros(len(roots), np.int64), 0
    for root in roots[:-1]:
        # One tree is always made, so that the sum has a leaf.
        if not may_part[root] and (trees or root != roots[-2]):
            continue
        done = made_roots[trees]
        pairs[done, 0], pairs[done, 1], pairs[done, 2], count = root, root, -1, done + 1
        while done < count:
            if count + 3 > len(made) or steps > _MOST_STEPS:
                return made_roots[:0], steps
            first, second, parent = pairs[done]
            is_behind = parents[first] == second
            is_crossed = 1 < leaves[first] * leaves[second] <= product
            if not (may_part[first] if first == second else is_behind or is_crossed):
                made[done].left = made[done].right = -1
                values[done] = 0 if first == second else tops[second] - bottoms[first]
                done += 1
                continue
            # The row that has further to go takes the next step, so two on one way keep together.
            is_second = leaves[second] > leaves[first]
            split = nodes[second if is_second else first]
            attribute = seconds[split.attribute] if is_second else split.attribute
            is_shared = first == second and seconds[attribute] == attribute
            at, depth = done, 0
            while parent >= 0:
                path[depth, 0], path[depth, 1] = parent, made[parent].left == at
                depth += made[parent].attribute == attribute
                at, parent, steps = parent, pairs[parent, 2], steps + 4
            ways, spent = _ways(split, attribute, keys, layout, made, path, depth)
            steps += 20 + spent
            if ways == _BOTH:
                made[done] = split
                made[done].attribute = attribute
                made[done].left, made[done].right = count, count + 1
            for way, child in ((_LEFT, split.left), (_RIGHT, split.right)):
                if ways & way:
                    at = count if ways == _BOTH else done
                    pairs[at, 0] = first if is_second else child
                    pairs[at, 1] = child if is_second or is_shared else second
                    if ways == _BOTH:
                        pairs[at, 2], count = done, count + 1
            done += ways == _BOTH
        made_roots[trees + 1], trees = count, trees + 1
    return made_roots[: trees + 1], steps
