"""The compiled search for a row whose leaves sum to more than zero.

A node of the search allows some bins of each free attribute, and so some *live* leaves. Its bound
lets every tree take its best live leaf. A bin's *loss* is how far the bound falls if it is taken.
Where the leaves go through a `Circuit`, each node first bounds that by a weighted sum of them.
Where the trees also read derived attributes, `Ties` leave those the outcomes that the node allows.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe import numbers

from whycheck._arrays import Floats, Indices, Mask, compiled
from whycheck.proofs.circuit import Circuit, add_cut_losses, add_up, complete, relax
from whycheck.proofs.leaves import WORD, Leaves, Places, Runs, Words, count_open, narrow, run_of
from whycheck.proofs.ties import Ties, tighten

FOUND, EXHAUSTED, PAUSED, SPENT = range(4)
"""How a search ends: with a witness; with no node left; with `found` full; or out of budget."""
STEPS_PER_NODE = 8_192
"""A large model's node counts once more for each so many steps, so that a budget bounds time."""
DEEPEST, _DOUBTS, _STEPS_PER_GATE = 512, 64, 1_500
_SLIGHT = 0.1
"""An attribute that must lose less than this share of the room is cut after any open parent."""
_lowest_bit: Any = numbers.trailing_zeros
_bits_above: Any = numbers.leading_zeros
# A loss is added and later taken away, which must leave no more than rounding.
_kernel = partial(compiled, reorders=False)


class Stack(NamedTuple):
    """The nodes that wait, and room to work."""

    lives: Words
    """Nodes x words."""
    domains: Mask
    """Nodes x bins."""
    found: Indices
    """Rows of bins: a witness, or rows whose sums are too near zero to call."""
    losses: Floats
    """2 x bins."""
    opened: Places
    """For each bin, how many before it are allowed."""
    bests: Places
    """Each tree's best live leaf."""
    unsettled: Places
    """The trees whose live leaves differ in value."""
    owners: Places
    """For each tree, the attribute whose open bins lose most in it, on average."""
    stakes: Floats
    """That average."""
    rises: Floats
    """For each run, how much more its tree loses there than in the run before."""
    ends: Floats
    """2 x trees: the worst live leaf of each, or the one that a row reaches; and the best."""
    scales: Floats
    """What each tree counts for."""
    term_losses: Floats
    """For each bin, what it loses outside the trees."""
    leasts: Floats
    is_narrowed: Mask
    """These two have an entry for each attribute."""

    @classmethod
    def of(cls, runs: Runs) -> "Stack":
        bins, trees, attributes = int(runs.starts[-1]), len(runs.words) - 1, len(runs.spans)
        return cls(
            lives=np.empty((DEEPEST, runs.words[-1]), dtype=np.uint64),
            domains=np.empty((DEEPEST, bins), dtype=np.bool_),
            found=np.empty((_DOUBTS, attributes), dtype=np.int64),
            losses=np.empty((2, bins + 1)),
            opened=np.empty(bins + 1, dtype=np.uint32),
            bests=np.empty(trees, dtype=np.uint32),
            unsettled=np.empty(trees, dtype=np.uint32),
            owners=np.empty(trees, dtype=np.uint32),
            stakes=np.empty(trees),
            rises=np.empty(len(runs.firsts)),
            ends=np.empty((2, trees)),
            scales=np.ones(trees),
            term_losses=np.zeros(bins),
            leasts=np.empty(attributes),
            is_narrowed=np.empty(attributes, dtype=np.bool_),
        )


@_kernel
def search(
    leaves: Leaves,
    stack: Stack,
    row: Indices,
    of_row: Words,
    offset: float,
    slack: float,
    free: Indices,
    is_open: Mask,
    budget: int,
    top: int,
    circuit: Circuit | None,
    ties: Ties | None,
) -> tuple[int, int, int, int]:
    """Look for open bins of the free attributes that lift the row's sum clear of the slack.

    It starts if `top` is 0, and otherwise resumes with that many nodes. Gives how it ended, the
    number of rows in `stack.found`, the nodes that it spent, and the new `top`.
    """
    starts, lives, domains, found = leaves.starts, stack.lives, stack.domains, stack.found
    is_narrowed, steps, nodes, doubts = stack.is_narrowed, of_row.size // 8, 0, 0
    if top == 0:
        tied = 0, 0
        if ties is not None:
            tied, ties.counts[0] = (ties.tables.spans[0, 1], ties.tables.spans[-1, 1]), -1
        top, steps = 1, steps + _start(leaves, stack, row, of_row, free, is_open, tied)
        if circuit is not None:
            circuit.limits[0, 0], circuit.limits[0, 1] = -np.inf, np.inf
    while top:
        spent = nodes + steps // STEPS_PER_NODE
        if doubts == len(found):
            return PAUSED, doubts, spent, top
        if spent >= budget or top == len(lives):
            return SPENT, doubts, spent, top
        live = lives[top - 1]
        domain = domains[top - 1]
        nodes = nodes + 1
        steps, loose = steps + len(of_row[0]), -1
        if ties is not None:
            loose, cost = tighten(ties, leaves, top - 1, live, domain, stack.opened)
            steps += cost
        bound, unsettled = _bound(leaves, live, stack)
        room, trees, varying = bound + offset + slack, stack.unsettled[:unsettled], -1
        gate, where = -1, 0.0
        if circuit is not None:
            room, slack, varying, gate, where = relax(
                circuit,
                top - 1,
                stack.ends,
                starts,
                domain,
                row,
                free,
                stack.scales,
                stack.term_losses,
            )
            steps += _STEPS_PER_GATE * len(circuit.parents)
            for attribute in free:
                bins = len(domain[starts[attribute] : starts[attribute + 1]])
                steps += 3 * len(circuit.terms) * bins
        chosen, conflict, found[doubts, : len(row)] = -1, slack, row
        for attribute in free:
            if room < 0:
                break
            steps += _losses(leaves, stack, live, domain, attribute)
            own = slice(starts[attribute], starts[attribute + 1])
            least, best, is_narrowed[attribute] = _filter(stack.losses[0, own], domain[own], room)
            if domain[row[attribute]] and stack.losses[0, row[attribute]] <= least:
                best = row[attribute] - starts[attribute]
            found[doubts, attribute] = starts[attribute] + best
            if best < 0:
                room = -1
            elif least > conflict:
                chosen, conflict = attribute, least
        steps += 16 * unsettled
        if room < 0 or not _filter_together(leaves, stack, domain, trees, free, room):
            top -= 1
            continue
        has_changed = False
        for attribute in free:
            if is_narrowed[attribute]:
                has_changed = True
                steps += narrow(leaves, live, domain, attribute, stack.opened)
        if has_changed:
            continue
        # The row with each attribute's best bin may well be a witness.
        enough = room if chosen >= 0 else np.inf
        shortfall, tree, leaf = _shortfall(
            leaves, stack, live, lives[top], trees, free, found[doubts], enough
        )
        steps += 8 * len(free) * unsettled
        is_witness = bound + offset - shortfall > slack
        if circuit is not None:
            add_up(circuit, circuit.sums[0], stack.ends[0], found[doubts])
            is_witness = complete(circuit, circuit.sums[0], -1.0) > 0
        # While an outcome is open, the row's sum is only a bound.
        if loose >= 0 and unsettled and (is_witness or chosen < 0 or conflict < _SLIGHT * room):
            chosen = loose
        elif is_witness:
            found[0] = found[doubts]
            return FOUND, 1, nodes + steps // STEPS_PER_NODE, 0
        if not unsettled and varying < 0:
            top, doubts = top - 1, doubts + 1
            continue
        if ties is not None:
            ties.counts[top], ties.stakes[top] = ties.counts[top - 1], ties.stakes[top - 1]
        if circuit is not None:
            for each in range(len(circuit.parents)):
                circuit.limits[top, 0, each] = circuit.limits[top - 1, 0, each]
                circuit.limits[top, 1, each] = circuit.limits[top - 1, 1, each]
            if gate >= 0:
                circuit.limits[top, 0, gate] = circuit.limits[top - 1, 1, gate] = where
                top = _copy_node(stack, top)
                continue
        if chosen >= 0:
            cut, is_lower_first = _best_cut(leaves, stack, live, domain, trees, chosen, circuit)
        elif not unsettled:
            chosen, is_lower_first = varying, True
            cut = _middle(leaves, domain, chosen, stack.opened)
        else:
            chosen, cut, is_lower_first = _cut_toward(
                leaves, domain, free, found[doubts], tree, leaf
            )
        top, steps = top + 1, steps + _branch(leaves, stack, top, chosen, cut, is_lower_first)
    return EXHAUSTED, doubts, nodes + steps // STEPS_PER_NODE, 0


@_kernel
def _start(
    leaves: Leaves,
    stack: Stack,
    row: Indices,
    of_row: Words,
    free: Indices,
    is_open: Mask,
    tied: tuple[int, int],
) -> int:
    """Set up the first node, in which the attributes in the range `tied` may have any outcome."""
    live, domain, steps = stack.lives[0], stack.domains[0], 0
    is_fixed = np.ones(len(of_row), dtype=np.bool_)
    for attribute in free:
        is_fixed[attribute] = False
    for word in range(len(live)):
        live[word] = leaves.every[word]
    for each in range(len(domain)):
        domain[each] = leaves.starts[tied[0]] <= each < leaves.starts[tied[1]]
    for attribute in range(len(of_row)):
        if is_fixed[attribute] and not tied[0] <= attribute < tied[1]:
            domain[row[attribute]] = True
            for word in range(len(live)):
                live[word] &= of_row[attribute, word]
    for attribute in free:
        is_whole = True
        for each in range(leaves.starts[attribute], leaves.starts[attribute + 1]):
            domain[each], is_whole = is_open[each], is_whole & is_open[each]
        if not is_whole:
            steps += narrow(leaves, live, domain, attribute, stack.opened)
    return steps


@_kernel
def _bound(leaves: Leaves, live: Words, stack: Stack) -> tuple[float, int]:
    """Return the sum of the best live leaves, and the number of unsettled trees."""
    words, values, ends, bound, count = leaves.words, leaves.values, stack.ends, 0.0, 0
    for tree in range(len(words) - 1):
        first, last = np.uint64(words[tree]), np.uint64(words[tree + 1] - 1)
        while not live[first]:
            first += np.uint64(1)
        while not live[last]:
            last -= np.uint64(1)
        best = np.uint64(WORD) * first + _lowest_bit(live[first])
        worst = np.uint64(WORD) * last + np.uint64(WORD - 1) - _bits_above(live[last])
        bound, stack.unsettled[count], stack.bests[tree] = bound + values[best], tree, best
        stack.stakes[tree] = 0
        ends[0, tree], ends[1, tree] = values[worst], values[best]
        count += values[best] > values[worst]
    return bound, count


@partial(_kernel, inline=True)
def _loss(leaves: Leaves, live: Words, tree: int, best: int, run: int) -> float:
    """Return how far the tree's best live leaf in this run is below its best of all."""
    word, end = np.uint64(best // WORD), np.uint64(leaves.words[tree + 1])
    place = np.uint64(leaves.places[np.uint64(run)] + np.uint32(word - leaves.words[tree]))
    both = live[word] & leaves.allowed[place]
    while both == 0 and word + np.uint64(1) < end:
        word, place = word + np.uint64(1), place + np.uint64(1)
        both = live[word] & leaves.allowed[place]
    # With no live leaf, the node has ruled this run out, and any number will do.
    other = np.uint64(WORD) * word + _lowest_bit(both) if both else np.uint64(best)
    return float(leaves.values[best] - leaves.values[other])


@_kernel
def _losses(leaves: Leaves, stack: Stack, live: Words, domain: Mask, attribute: int) -> int:
    """Put each of the attribute's bins' losses in `losses[0]`. Return the steps that this took.

    The attribute also becomes the owner of each tree that loses more to it than to any before.
    """
    first, end = leaves.starts[attribute], leaves.starts[attribute + 1]
    spans, tested, losses = leaves.spans[attribute], leaves.tested[attribute], stack.losses[0]
    steps, opened = 6 * np.int64(end - first), stack.opened
    count_open(leaves, domain, attribute, opened)
    count, share, last = opened[end], 1 / max(opened[end], 1), spans[0]
    for each in range(first, end):
        losses[each] = 0
    while last < spans[-1]:
        tree, steps = leaves.trees[last], steps + 1
        best, before, stake, last = stack.bests[tree], 0.0, 0.0, spans[tree + np.uint32(1)]
        is_open = stack.scales[tree] * (stack.ends[1, tree] - stack.ends[0, tree]) != 0
        if is_open & (tested[best // WORD] >> np.uint64(best % WORD) & np.uint64(1) > 0):
            width = np.int64(leaves.words[tree + 1] - leaves.words[tree])
            steps += np.int64(last - spans[tree]) * (6 + width // 2)
            for run in range(spans[tree], last):
                loss = stack.scales[tree] * _loss(leaves, live, tree, best, run)
                start = leaves.firsts[np.uint64(run)]
                rise = stack.rises[np.uint64(run)] = loss - before
                losses[start] += rise
                before, stake = loss, stake + rise * np.uint32(count - opened[start])
            is_larger = share * stake > stack.stakes[tree]
            stack.owners[tree] = attribute if is_larger else stack.owners[tree]
            stack.stakes[tree] = max(share * stake, stack.stakes[tree])
    _accumulate(leaves, stack, losses, attribute)
    return int(steps)


@_kernel
def _filter_together(
    leaves: Leaves, stack: Stack, domain: Mask, trees: Places, free: Indices, room: float
) -> bool:
    """Rule out more bins by the sum of all the attributes' losses. Return whether a row is left.

    Losses add up only if no tree is counted twice, so here each counts for its owner alone.
    """
    starts, losses, leasts = leaves.starts, stack.losses[1], stack.leasts
    for attribute in free:
        for each in range(starts[attribute], starts[attribute + 1]):
            losses[each] = 0
    for tree in trees:
        if stack.stakes[tree] > 0:
            owner = stack.owners[tree]
            for run in range(leaves.spans[owner, tree], leaves.spans[owner, tree + 1]):
                losses[leaves.firsts[np.uint64(run)]] += stack.rises[np.uint64(run)]
    for attribute in free:
        _accumulate(leaves, stack, losses, attribute)
        least = np.inf
        for each in range(starts[attribute], starts[attribute + 1]):
            least = min(least, losses[each] if domain[each] else np.inf)
        leasts[attribute], room = least, room - least
    if room < 0:
        return False
    for attribute in free:
        own = slice(starts[attribute], starts[attribute + 1])
        if _filter(losses[own], domain[own], room + leasts[attribute])[2]:
            stack.is_narrowed[attribute] = True
    return True


@partial(_kernel, inline=True)
def _accumulate(leaves: Leaves, stack: Stack, losses: Floats, attribute: int) -> None:
    """Turn the rise at each of an attribute's bins into its loss."""
    total = 0.0
    for each in range(leaves.starts[attribute], leaves.starts[attribute + 1]):
        total += losses[each]
        losses[each] = total + stack.term_losses[each]


@_kernel
def _filter(losses: Floats, domain: Mask, room: float) -> tuple[float, int, bool]:
    """Rule out the bins that lose too much. Return the least loss, its bin, and if any went."""
    least, best, is_narrowed = np.inf, -1, False
    for each in range(len(domain)):
        if domain[each] and losses[each] > room:
            domain[each], is_narrowed = False, True
        elif domain[each] and losses[each] < least:
            least, best = losses[each], each
    return least, best, is_narrowed


@_kernel
def _shortfall(
    leaves: Leaves,
    stack: Stack,
    live: Words,
    reached: Words,
    trees: Places,
    free: Indices,
    row: Indices,
    enough: float,
) -> tuple[float, int, int]:
    """Return how far a row's sum is below the bound; and a tree and a live leaf that it misses.

    That is the best leaf of the tree that falls shortest, or any other leaf if none falls short.
    It stops once the row falls short by more than `enough`.
    """
    _, words, spans, firsts, places, _, values, _, allowed, _ = leaves
    total, most, missed_tree, missed = 0.0, 0.0, 0, 0
    for tree in trees:
        if total > enough:
            break
        best, first, end = stack.bests[tree], words[tree], words[tree + 1]
        for word in range(first, end):
            reached[word] = live[word]
        for attribute in free:
            if spans[attribute, tree] < spans[attribute, tree + 1]:
                run = run_of(
                    firsts, spans[attribute, tree], spans[attribute, tree + 1], row[attribute]
                )
                for word in range(first, end):
                    reached[word] &= allowed[places[run] + np.uint32(word - first)]
        for word in range(first, end):
            if reached[word]:
                stack.ends[0, tree] = values[WORD * word + np.int64(_lowest_bit(reached[word]))]
                short = stack.scales[tree] * (values[best] - stack.ends[0, tree])
                total += short
                if short > most:
                    most, missed_tree, missed = short, tree, best
            if tree == trees[0] and most == 0 and live[word] != reached[word]:
                missed_tree = tree
                missed = int(WORD * word + np.int64(_lowest_bit(live[word] ^ reached[word])))
    return total, missed_tree, missed


@_kernel
def _copy_node(stack: Stack, top: int) -> int:
    """Put a copy of the last node on top of it, and return the new `top`."""
    for word in range(stack.lives.shape[1]):
        stack.lives[top, word] = stack.lives[top - 1, word]
    for each in range(stack.domains.shape[1]):
        stack.domains[top, each] = stack.domains[top - 1, each]
    return top + 1


@_kernel
def _branch(
    leaves: Leaves, stack: Stack, top: int, chosen: int, cut: int, is_lower_first: bool
) -> int:
    """Cut the last node in two, with one half on top of the other."""
    live, domain = stack.lives[top - 1], stack.domains[top - 1]
    _copy_node(stack, top)
    for each in range(leaves.starts[chosen], leaves.starts[chosen + 1]):
        stack.domains[top - ((each < cut) == is_lower_first), each] = False
    steps = narrow(leaves, live, domain, chosen, stack.opened)
    return 2 * steps + narrow(leaves, stack.lives[top], stack.domains[top], chosen, stack.opened)


@_kernel
def _best_cut(
    leaves: Leaves,
    stack: Stack,
    live: Words,
    domain: Mask,
    trees: Places,
    attribute: int,
    circuit: Circuit | None,
) -> tuple[int, bool]:
    """Find the cut that lowers both halves' bounds most, and whether the lower half loses less."""
    first, end = leaves.starts[attribute], leaves.starts[attribute + 1]
    spans = leaves.spans[attribute]
    firsts = leaves.firsts
    opened = stack.opened
    lower, upper = stack.losses
    count_open(leaves, domain, attribute, opened)
    lower[first : end + 1], upper[first : end + 1] = 0, 0
    if circuit is not None:
        add_cut_losses(circuit, leaves.starts, attribute, domain, stack.losses)
    for tree in trees:
        best = stack.bests[tree]
        if not leaves.tested[attribute, best // WORD] >> np.uint64(best % WORD) & np.uint64(1):
            continue
        # A half loses the least of its runs' losses, which falls to 0 as the half grows.
        for is_lower in (True, False):
            least, count = -1.0, np.int64(spans[tree + 1] - spans[tree])
            for step in range(count):
                run = spans[tree] + (step if is_lower else count - 1 - step)
                after = firsts[run + 1] if run + 1 < spans[tree + 1] else end
                if least and opened[after] > opened[firsts[run]]:
                    loss = stack.scales[tree] * _loss(leaves, live, tree, best, run)
                    if least < 0 or loss < least:
                        place = firsts[run] if is_lower else after - 1
                        (lower if is_lower else upper)[place] += loss - max(least, 0)
                        least = loss
    for each in range(end - 1, first - 1, -1):
        upper[each] += upper[each + 1]
    cut, most, below, is_lower_first = -1, -1.0, 0.0, True
    margin = 1e-3 * max(upper[first:end].max(), 1e-300)
    for each in range(first, end):
        score = (below + margin) * (upper[each] + margin)
        if domain[each] and opened[each] and score > most:
            cut, most, is_lower_first = each, score, below <= upper[each]
        below += lower[each]
    return cut, is_lower_first


@_kernel
def _middle(leaves: Leaves, domain: Mask, attribute: int, opened: Places) -> int:
    """Return the cut that halves the attribute's open bins."""
    count_open(leaves, domain, attribute, opened)
    cut, half = np.int64(leaves.starts[attribute]), opened[leaves.starts[attribute + 1]] // 2
    while opened[cut] < half:
        cut += 1
    return int(cut)


@_kernel
def _cut_toward(
    leaves: Leaves, domain: Mask, free: Indices, row: Indices, tree: int, leaf: int
) -> tuple[int, int, bool]:
    """Find an attribute and a cut that part a row from a live leaf, and if the leaf is below."""
    starts, words, spans, firsts, places, _, _, _, allowed, _ = leaves
    word, bit = leaf // WORD - np.int64(words[tree]), np.uint64(1) << np.uint64(leaf % WORD)
    for attribute in free:
        first, end = spans[attribute, tree : tree + 2].astype(np.int64)
        own = run_of(firsts, first, end, row[attribute])
        if first == end or allowed[places[own] + word] & bit:
            continue
        for away in range(1, end - first):
            for run in (own - away, own + away):
                if first <= run < end and allowed[places[run] + word] & bit:
                    after = firsts[run + 1] if run + 1 < end else starts[attribute + 1]
                    if domain[firsts[run] : after].any():
                        return attribute, after if run < own else firsts[run], run < own
    raise AssertionError("a live leaf allows some bin of each attribute")
