"""Each attribute's flip size: that of the smallest minimal flip set that holds it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np

from whycheck._arrays import Codes, Floats, Indices, Mask, all_states, batches, distinct_rows
from whycheck._errors import NotSupported, counted
from whycheck.games.case import Case
from whycheck.proofs.linear import flip_sets
from whycheck.proofs.oracle import QUERY, Oracle, Prover, SumProver
from whycheck.proofs.provers import proved
from whycheck.rules.truth_table import flip_scores

UNDECIDED = -1
_CELLS_PER_BATCH = 2**21

Options = dict[int, Codes]
"""The codes to try, for each attribute that can change."""


@dataclass(frozen=True, eq=False)
class Flips:
    scores: Floats
    """Rows x attributes: 1 / the size of the smallest minimal flip set with it, or 0."""
    is_exact: Mask
    """For each row. In any other, a 0 may only mean that the set is larger than those found."""
    caveat: str = ""


def flip_sizes(oracle: Oracle) -> tuple[Indices, int]:
    """Find each attribute's flip size, or 0; and a size that those left `UNDECIDED` exceed."""
    oracle.renew()
    sizes = np.zeros(len(oracle.row), dtype=np.int64)
    sizes[oracle.movable] = UNDECIDED
    sets, size = flip_sets(oracle), 0
    while sets.has_larger and (sizes == UNDECIDED).any():
        size += 1
        for witness in sets.of_size(size, only_minimal=True):
            new = np.flatnonzero((witness != oracle.at) & (sizes == UNDECIDED))
            sizes[new] = size
            sets.forget(new.tolist())
            oracle.claim(oracle.codes(witness))
        if not sets.is_proven:
            return sizes, size - 1
    return sizes.clip(0), size


def enumerated_sizes(prover: Prover, rows: Codes) -> Indices:
    """Find the flip sizes, as rows x attributes, from the class of every possible row."""
    scores = _from_truth_tables(_deciding(prover.case, rows), _options(prover, prover.levels))
    return np.divide(1, scores, where=scores > 0, out=np.zeros_like(scores)).round().astype(int)


def find_flips(case: Case, max_states: int, budget: int) -> Flips:
    """Find the rows' flip scores. `budget` is in queries a row, at `QUERY` nodes each."""
    return proved(case, flips_by, max_states=max_states, budget=budget * QUERY)[0]


def flips_by(prover: Prover) -> Flips:
    """Find the flip scores of the prover's rows."""
    case = _deciding(prover.case, prover.case.rows)
    if prover.is_small:
        scores = _from_truth_tables(case, _options(prover, prover.levels))
        return Flips(scores, np.ones(len(scores), dtype=bool))
    return _proven(prover) if isinstance(prover, SumProver) else _on_the_grid(prover, case)


def _proven(prover: Prover) -> Flips:
    case = prover.case
    scores, is_exact = np.zeros(case.rows.shape), np.ones(len(case.rows), dtype=bool)
    classes = prover.real_classes(case.rows)
    for position in case.parallel.tracked(range(len(classes)), len(classes)):
        sizes, searched = flip_sizes(prover.oracle(case.rows[position], classes[position]))
        is_exact[position] = UNDECIDED not in sizes
        # Of a size that was not finished, those found would outrank their equals that were not.
        known = (sizes > 0) & (is_exact[position] | (sizes <= searched))
        scores[position, known] = 1 / sizes[known]
    caveat = "partial: the search ran out of budget in some rows, where a 0 means unknown"
    return Flips(scores, is_exact, "" if is_exact.all() else caveat)


def _on_the_grid(prover: Prover, case: Case) -> Flips:
    """Search all rows at once, since each call to a black box is slow. This proves nothing."""
    options, caveats = _options(prover, prover.grid), []
    largest = _largest_affordable(list(map(len, options.values())), prover.budget // QUERY)
    if largest == 0:
        raise NotSupported("changing one attribute at a time is already past `budget`")
    if largest < len(options):
        caveats.append(
            f"partial: searched flip sets of up to {counted(largest, 'attribute')}, "
            "so a 0 means unknown"
        )
    if any(len(codes) < len(prover.levels[each]) for each, codes in options.items()):
        caveats.append("approximate: numeric attributes take only their quartiles and extremes")
    scores = _search(case, options, largest)
    return Flips(scores, np.full(len(scores), not caveats), "; ".join(caveats))


def _deciding(case: Case, rows: Codes) -> Case:
    return replace(case, queries=case.queries.deciding, rows=rows)


def _options(prover: Prover, levels: list[Codes]) -> Options:
    return {n: levels[n] for n, each in enumerate(prover.case.attributes) if len(each.levels) > 1}


def _from_truth_tables(case: Case, options: Options) -> Floats:
    """Find flip scores from the class of every possible row.

    One table serves all rows but those with a level of their own.
    """
    scores, varying = np.zeros(case.rows.shape), list(options)
    own = case.rows[:, varying]
    novel = np.full(own.shape, -1)
    for axis, codes in enumerate(options.values()):
        novel[:, axis] = np.where(np.isin(own[:, axis], codes), -1, own[:, axis])
    first, kinds = distinct_rows(novel)
    for kind, extra in enumerate(novel[first] if varying else ()):
        levels = [
            codes if new < 0 else np.union1d(codes, [new])
            for codes, new in zip(options.values(), extra, strict=True)
        ]
        sizes = np.array([len(each) for each in levels])
        positions, rows = all_states(sizes), np.flatnonzero(kinds == kind)
        states = np.zeros((len(positions), len(case.attributes)), dtype=np.int32)
        for axis, each in enumerate(levels):
            states[:, varying[axis]] = each[positions[:, axis]]
        places = np.column_stack(
            [np.searchsorted(each, own[rows, n]) for n, each in enumerate(levels)]
        )
        wide = sizes > 1
        classes = case.model.outputs.decide(case.queries.at(states)).reshape(sizes[wide])
        scores[np.ix_(rows, np.array(varying)[wide])] = flip_scores(classes, places[:, wide])
    return scores


def _largest_affordable(option_counts: list[int], budget: int) -> int:
    """Return the largest size up to which all sets can be tried within the budget."""
    queries_by_size = [1]
    for count in option_counts:
        shifted = zip([*queries_by_size, 0], [0, *queries_by_size], strict=True)
        queries_by_size = [without + count * smaller for without, smaller in shifted]
    sizes = range(len(option_counts) + 1)
    return max(size for size in sizes if sum(queries_by_size[1 : size + 1]) <= budget)


def _changed(rows: Codes, subset: tuple[int, ...], options: Options) -> Codes:
    """Return rows x every combination of values for the subset x attributes."""
    values = np.array(list(product(*(options[attribute] for attribute in subset))))
    changed = np.repeat(rows[:, None], len(values), axis=1)
    changed[:, :, subset] = values
    return changed


def _search(case: Case, options: Options, largest: int) -> Floats:
    queries, width = case.queries, len(case.attributes)
    classes, scores = case.model.outputs.decide(queries.at(case.rows)), np.zeros(case.rows.shape)
    flips: dict[tuple[int, ...], Mask] = {(): np.zeros(len(classes), dtype=bool)}
    for size in range(1, largest + 1):

        def requests(size: int = size) -> Iterator[tuple[tuple[tuple[int, ...], Indices], Codes]]:
            for subset in combinations(options, size):
                smaller = [flips[each] for each in combinations(subset, size - 1)]
                flips[subset] = np.any(smaller, axis=0)
                open_rows = np.flatnonzero(~flips[subset])
                cells = math.prod(len(options[attribute]) for attribute in subset) * width
                for batch in batches(len(open_rows), cells, _CELLS_PER_BATCH):
                    changed = _changed(case.rows[open_rows[batch]], subset, options)
                    yield (subset, open_rows[batch]), changed.reshape(-1, width)

        for (subset, chosen), outputs in queries.at_each(requests(), "probability"):
            predicted = case.model.outputs.decide(outputs).reshape(len(chosen), -1)
            minimal = chosen[(predicted != classes[chosen, None]).any(axis=1)]
            flips[subset][minimal] = True
            members = np.ix_(minimal, np.array(subset))
            scores[members] = np.maximum(scores[members], 1 / size)
    return scores
