"""Whether one attribute alone can change the class: of a table's rows, and of any possible row."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from whycheck._arrays import (
    Codes,
    Indices,
    Mask,
    all_states,
    batches,
    distinct_rows,
    independent_rows,
)
from whycheck._parallel import ParallelConfig
from whycheck._settings import BUDGET
from whycheck.proofs.oracle import CALL, Claim, Prover, Ranges, SumProver

_MOST_QUERIES, _CELLS_PER_CALL = 2**22, 2**21
_STEPS_PER_ORACLE = 300_000
"""Past this cost of trying every level in a row, it is quicker to search."""
_MIXES, _NODES_PER_STEP, _FIRST_TRIED = 2_000, 8, 12


class Dependent(NamedTuple):
    flips: Mask
    """For each row of the table, whether another level is known to change its class."""
    is_known: Mask
    pair: Codes | None
    """Two rows that differ only in the attribute, and in their classes."""
    is_proven: bool
    """False if there is no pair, but the search could not rule one out."""


def dependence(prover: Prover, attribute: int) -> Dependent:
    """Find whether the attribute can change the class of the prover's rows, and of any row."""
    case = prover.case
    first, kinds = distinct_rows(case.rows)
    rows, classes = case.rows[first], case.targets[first]
    levels, is_known = _other_levels(prover, attribute, rows, classes, case.parallel)
    flips, is_known = (levels >= 0)[kinds], is_known[kinds]
    pair, is_proven = _pair_among(rows, attribute, levels), True
    if pair is None:
        pair, is_proven = _any_pair(prover, attribute)
    if pair is not None:
        prover.claims.append(Claim(pair[1], int(prover.real_classes(pair[:1])[0])))
    flipped = rows[levels >= 0]
    flipped[:, attribute] = levels[levels >= 0]
    prover.claims += map(Claim, flipped, classes[levels >= 0])
    return Dependent(flips, is_known, pair, is_proven)


def _other_levels(
    prover: Prover, attribute: int, rows: Codes, classes: Indices, parallel: ParallelConfig
) -> tuple[Codes, Mask]:
    """Find a level that gives each row another class, or -1; and whether that is settled."""
    found, is_known = np.full(len(rows), -1, dtype=np.int32), np.ones(len(rows), dtype=bool)
    choices = prover.choices[attribute]
    if isinstance(prover, SumProver) and len(choices) > 4 * _FIRST_TRIED:
        # Bins go by their value or their mean effect, so a few from end to end flip most rows.
        few = _spread(choices, _FIRST_TRIED)
        found = _nearest_flips(prover, attribute, rows, classes, few, parallel)
    rest = found < 0
    # The first that flips is the example, which is to have the nearest level of all.
    rest[(~rest).argmax()] = True
    levels, is_known[rest] = _search_levels(prover, attribute, rows[rest], classes[rest], parallel)
    found[rest] = np.where(levels < 0, found[rest], levels)
    return found, is_known | (found >= 0)


def _search_levels(
    prover: Prover, attribute: int, rows: Codes, classes: Indices, parallel: ParallelConfig
) -> tuple[Codes, Mask]:
    """Do as `_other_levels`, by a search for each row, or by trying all levels that it affords."""
    levels = np.sort(prover.choices[attribute])
    found, is_known = np.full(len(rows), -1, dtype=np.int32), np.ones(len(rows), dtype=bool)
    if isinstance(prover, SumProver):
        if len(levels) * (prover.rule.parts.steps_per_row + 100) > _STEPS_PER_ORACLE:
            for position in parallel.tracked(range(len(rows)), len(rows)):
                oracle = prover.oracle(rows[position], classes[position])
                oracle.renew()
                witness, is_known[position] = oracle.ask([attribute], oracle.is_open)
                found[position] = -1 if witness is None else oracle.codes(witness)[attribute]
            return found, is_known
    elif not prover.is_small:
        # The default budget pays for so many queries in all, and a larger one for more.
        most = max(_MOST_QUERIES * prover.budget // BUDGET // len(rows), 2)
        is_known[:] = len(levels) <= most
        levels = _spread(levels, most)
    found = _nearest_flips(prover, attribute, rows, classes, levels, parallel)
    return found, is_known | (found >= 0)


def _spread(levels: Codes, most: int) -> Codes:
    """Pick at most so many of the levels, evenly from the first to the last."""
    positions: Indices = np.linspace(0, len(levels) - 1, min(most, len(levels))).round().astype(int)
    return levels[positions]


def _nearest_flips(
    prover: Prover,
    attribute: int,
    rows: Codes,
    classes: Indices,
    levels: Codes,
    parallel: ParallelConfig,
) -> Codes:
    """For each row, return the nearest of these levels that gives it another class, or -1."""
    found = np.empty(len(rows), dtype=np.int32)
    pieces = list(batches(len(rows), len(levels) * rows.shape[1], _CELLS_PER_CALL))
    for piece in parallel.tracked(pieces, len(pieces)):
        tried = np.repeat(rows[piece, None], len(levels), axis=1)
        tried[:, :, attribute] = levels
        others = prover.decide(tried.reshape(-1, rows.shape[1])).reshape(-1, len(levels))
        flips = others != classes[piece, None]
        distances = abs(levels - rows[piece, attribute, None])
        nearest = np.where(flips, distances, np.inf).argmin(axis=1)
        found[piece] = np.where(flips.any(axis=1), levels[nearest], -1)
    return found


def _pair_among(rows: Codes, attribute: int, levels: Codes) -> Codes | None:
    if (levels < 0).all():
        return None
    pair = rows[[position := (levels >= 0).argmax(), position]]
    pair[1, attribute] = levels[position]
    return pair


def _any_pair(prover: Prover, attribute: int) -> tuple[Codes | None, bool]:
    """Find a pair among all possible rows. Also tell whether the search was finished."""
    if len(prover.choices[attribute]) < 2:
        return None, True
    if prover.is_small:
        rows = every_row(prover.levels, attribute)
    else:
        rows = independent_rows(prover.case.training, _MIXES, np.random.default_rng(0))
    levels, is_known = _other_levels(prover, attribute, rows, prover.decide(rows), ParallelConfig())
    pair = _pair_among(rows, attribute, levels)
    if pair is not None or (prover.is_small and is_known.all()):
        return pair, True
    return _searched_pair(prover, attribute) if isinstance(prover, SumProver) else (None, False)


def every_row(levels: list[Codes], attribute: int) -> Codes:
    """List every mix of these levels, with only the first of that attribute's."""
    choices = [own[:1] if n == attribute else own for n, own in enumerate(levels)]
    places = all_states(np.array(list(map(len, choices))))
    return np.column_stack([own[places[:, n]] for n, own in enumerate(choices)])


def _searched_pair(prover: SumProver, attribute: int) -> tuple[Codes | None, bool]:
    """Branch and bound over two rows: one has some class, and in the other a rival leads."""
    starts, slack, classes = prover.starts, prover.rule.slack, len(prover.rule.offsets)
    left = prover.budget

    def bounded(own: int, rival: int, domains: Mask) -> list[tuple[float, Ranges, Mask]]:
        """Return the node with its promise and its best cut, unless it can hold no pair."""
        nonlocal left
        found = []
        for other in [rival, *(each for each in range(classes) if each not in (own, rival))]:
            found.append(ranges := prover.ranges(own, other, attribute, domains))
            left -= _NODES_PER_STEP + ranges.nodes
            if ranges.least_first > slack or found[0].most_second < -slack or not found[0].can_rise:
                return []
        promise = min(found[0].most_second, *(-each.least_first for each in found))
        return [(promise, max(found, key=lambda each: each.spread), domains)]

    for own, rival in combinations(range(classes), 2):
        waiting = bounded(own, rival, np.stack([prover.is_open] * 2))
        while waiting:
            if left <= 0:
                return None, False
            _, cut, domains = waiting.pop()
            if not cut.spread:
                bins = np.where(domains, np.arange(starts[-1]), 0)
                pair = prover.examples[np.maximum.reduceat(bins, starts[:-1], axis=1)]
                left -= CALL
                if len(set(prover.real_classes(pair))) == 2:
                    return pair, True
                continue
            bins_of, halves = slice(starts[cut.attribute], starts[cut.attribute + 1]), []
            # The two rows share every attribute but one, which is cut in one row at a time.
            own_bins = domains[:, bins_of]
            is_cut = (own_bins & cut.side).any(axis=1) & (own_bins & ~cut.side).any(axis=1)
            rows = int(is_cut.argmax()) if cut.attribute == attribute else slice(None)
            for side in (cut.side, ~cut.side):
                half = domains.copy()
                half[rows, bins_of] &= side
                halves += bounded(own, rival, half)
            waiting += sorted(halves, key=lambda each: each[0])
    return None, True
