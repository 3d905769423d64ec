"""Keeps each derived attribute that has a table to the outcomes that its parents' bins allow."""

from typing import NamedTuple, Self

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask, compiled
from whycheck.models.joint import Tables
from whycheck.proofs.leaves import Leaves, Places, Words, narrow


class Ties(NamedTuple):
    """Holds the tables with a prover's bins, and room to work."""

    tables: Tables
    starts: Indices
    examples: Codes
    """These two are as in `Prover`."""
    level_starts: Indices
    """Where each derived attribute's levels start among the outcomes."""
    bins: Indices
    """The bin of each outcome, in the trees that read it."""
    cells: Indices = np.zeros(0, np.int64)
    is_met: Mask = np.zeros(0, bool)
    """A flag for each place in the tables, which is clear between calls."""
    counts: Indices = np.zeros((0, 0), np.int64)
    """Nodes x attributes: the number of open bins when the node was last tightened."""
    stakes: Floats = np.zeros((0, 0))
    """Nodes x the tables' slots: about how many splits wait for that parent to be settled."""

    def with_room(self, nodes: int) -> Self:
        """Return a copy that can be worked in at the same time as this one."""
        return self._replace(
            cells=np.empty(len(self.tables.codes), np.int64),
            is_met=np.zeros(len(self.tables.codes), bool),
            counts=np.empty((nodes, len(self.starts) - 1), np.int64),
            stakes=np.empty((nodes, len(self.tables.slots))),
        )


@compiled
def mark_outcomes(ties: Ties, domain: Mask, is_stale: Mask, outcomes: Mask) -> tuple[Indices, int]:
    """Mark the outcomes that the open bins give, in each table that has a stale parent.

    Return the number of classes left to each of those tables' parents, by slot; and the steps.
    """
    (spans, slots, offsets, codes), starts, examples, level_starts, _, cells, is_met = ties[:7]
    classes, steps = np.zeros(len(slots), np.int64), len(slots)
    for table in range(len(spans) - 1):
        has_changed, count, cells[0] = False, 1, 0
        for slot in range(spans[table, 0], spans[table + 1, 0]):
            has_changed |= is_stale[slots[slot, 0]]
        if not has_changed:
            continue
        for slot in range(spans[table, 0], spans[table + 1, 0]):
            parent, start, first = slots[slot, 0], slots[slot, 1], 0
            # The cells so far are copied for each further class, and then moved to the first.
            for each in range(starts[parent], starts[parent + 1]):
                offset = offsets[np.uint64(start + examples[each])]
                if domain[each] and not is_met[offset]:
                    is_met[offset], first = True, first if classes[slot] else offset
                    for cell in range(count if classes[slot] else 0):
                        cells[np.uint64(classes[slot] * count + cell)] = cells[cell] + offset
                    classes[slot] += 1
            for each in range(starts[parent], starts[parent + 1]):
                is_met[offsets[np.uint64(start + examples[each])]] = False
            for cell in range(count):
                cells[cell] += first
            count *= classes[slot]
        first, end = spans[table, 1], spans[table + 1, 1]
        for level in range(level_starts[first], level_starts[end]):
            outcomes[level] = False
        for column in range(first, end):
            for cell in range(count):
                code = codes[np.uint64(cells[cell] + column - first)]
                outcomes[np.uint64(level_starts[column] + code)] = True
        steps += 50 + count * (1 + end - first)
    return classes, steps


@compiled
def tighten(
    ties: Ties, leaves: Leaves, node: int, live: Words, domain: Mask, opened: Places
) -> tuple[int, int]:
    """Leave a node of the search only the outcomes, and so the leaves, that its bins allow.

    Return the parent that is most worth cutting, or -1 if every outcome is settled; and the steps.
    """
    spans, slots, starts = ties.tables.spans, ties.tables.slots, leaves.starts
    counts, stakes = ties.counts[node], ties.stakes[node]
    is_stale, outcomes = np.empty(len(counts), np.bool_), np.empty(len(ties.bins), np.bool_)
    for attribute in range(len(counts)):
        count = 0
        for each in range(starts[attribute], starts[attribute + 1]):
            count += domain[each]
        is_stale[attribute], counts[attribute] = count != counts[attribute], count
    classes, steps = mark_outcomes(ties, domain, is_stale, outcomes)
    for table in range(len(spans) - 1):
        if not classes[spans[table, 0]]:
            continue
        stake = 0.0
        for column in range(spans[table, 1], spans[table + 1, 1]):
            before = count = 0
            for each in range(starts[column], starts[column + 1]):
                before, domain[each] = before + domain[each], False
            for level in range(ties.level_starts[column], ties.level_starts[column + 1]):
                count += outcomes[level] > domain[ties.bins[level]]
                domain[ties.bins[level]] |= outcomes[level]
            if count < before:
                steps += narrow(leaves, live, domain, column, opened)
            stake += (count > 1) * int(leaves.spans[column, -1] - leaves.spans[column, 0])
        for slot in range(spans[table, 0], spans[table + 1, 0]):
            stakes[slot] = stake * (classes[slot] > 1)
    by_parent = np.zeros(len(counts))
    for slot in range(len(slots)):
        by_parent[slots[slot, 0]] += stakes[slot]
    return int(by_parent.argmax()) if by_parent.any() else -1, steps
