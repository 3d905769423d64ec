"""The default explainer with the Shapley interaction index of each pair, exact or estimated."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np

from whycheck._arrays import Codes, Floats, Mask, batches, compiled
from whycheck._errors import NotSupported
from whycheck.explainers.base import Attributions, pair_errors
from whycheck.explainers.shapley import CELLS_PER_REQUEST, DRAWS, Shapley, exact_output
from whycheck.games.background import Background
from whycheck.games.case import Case
from whycheck.games.game import ask_for_each_row
from whycheck.models.model import Output
from whycheck.shapley.pairs import pair_count, pair_place, require_room

MAX_ESTIMATED_ATTRIBUTES = 64
_CALLS_PER_ROW = 2**19
_Draws = tuple[Background, Codes, Mask]
"""A row's whole sample, some of its rows, and the coalition of each."""


class ShapleyWithPairs(Shapley):
    """The values of `shapley`, and pairs that are exact wherever those are."""

    with_pairs: ClassVar[bool] = True

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        require_room(*case.rows.shape)
        return super().explain(case, rng)

    def _estimate(self, case: Case, rng: np.random.Generator) -> Attributions:
        draws = self._draws_for_pairs(case)
        # The values draw first, so that asking for pairs does not change them.
        found = super()._estimate(case, rng)
        pairs, errors = around_coalitions(case, draws, self.output, rng)
        return replace(found, pairs=pairs, pair_errors=errors)

    def _draws_for_pairs(self, case: Case) -> int:
        width = case.rows.shape[1]
        if width > MAX_ESTIMATED_ATTRIBUTES:
            advice = "join some with `groups` (--group)"
            if case.model.by_column:
                advice = "leave `players` (--players) out"
            elif other := exact_output(self, case):
                advice = f'with output="{other}" (--output {other}), they would be exact'
            raise NotSupported(
                f"they would have to be estimated, which is limited to {MAX_ESTIMATED_ATTRIBUTES} "
                f"attributes, and there are {width:,}; {advice}"
            )
        draws = self.background or min(DRAWS, _CALLS_PER_ROW // _mixes_per_draw(width))
        require_room(draws, width, "background row")
        return draws


def around_coalitions(
    case: Case, draws: int, output: Output, rng: np.random.Generator
) -> tuple[Floats, Floats | None]:
    """Estimates each pair's interaction index, with standard errors where `estimated` has them.

    The index is the mean second difference of the output at a coalition that holds each other
    attribute with one probability, which is itself uniform. Each drawn background row gets such a
    coalition and its complement, which together are exact for terms of up to three attributes.
    """
    seeds, width = case.row_seeds(rng), case.rows.shape[1]
    pairs, variances = np.empty((2, len(case.rows), pair_count(width)))
    cells = width * _mixes_per_draw(width)

    def requests(position: int) -> Iterator[tuple[_Draws, Codes]]:
        own, row = np.random.default_rng(seeds[position]), case.rows[position]
        sample = case.sample(draws, own)
        for part in batches(len(sample.rows), cells, CELLS_PER_REQUEST):
            others = sample.rows[part]
            present = own.random(others.shape) < own.random((len(others), 1))
            yield (sample, others, present), _neighbours(row, others, present)

    def solve(position: int, parts: Iterator[tuple[_Draws, Floats]]) -> None:
        by_draw = []
        for (sample, others, present), outputs in parts:  # noqa: B007
            by_draw.append(_second_differences(case.rows[position], others, present, outputs))
        pairs[position], variances[position] = sample.average(np.concatenate(by_draw))

    # Drawn first, so that threads find the sampler ready.
    last_sample = case.sample(draws, np.random.default_rng(seeds[-1]))
    ask_for_each_row(case, output, requests, solve)
    return pairs, pair_errors(case, last_sample, output, variances)


def _mixes_per_draw(width: int) -> int:
    return 2 * (1 + width + pair_count(width))


@compiled
def _neighbours(row: Codes, others: Codes, present: Mask) -> Codes:
    """The mixes around each other row's coalition, and then around its complement.

    First comes the coalition's own mix, then those with one attribute switched, then those with
    two. An attribute on which the two rows agree is never switched.
    """
    counts = (others != row).sum(axis=1)
    mixes = np.empty(((2 + counts * (counts + 1)).sum(), len(row)), dtype=np.int32)
    count = 0
    for other in range(len(others)):
        players, both = np.flatnonzero(row != others[other]), row + others[other]
        for side in (True, False):
            start = count
            for cell in range(len(row)):
                is_own = present[other, cell] == side
                mixes[start, cell] = row[cell] if is_own else others[other, cell]
            count += 1
            for player in players:
                _switch(mixes, start, count, int(player), both)
                count += 1
            for first in range(len(players)):
                for player in players[first + 1 :]:
                    _switch(mixes, start + 1 + first, count, int(player), both)
                    count += 1
    return mixes


@compiled
def _switch(mixes: Codes, source: int, place: int, player: int, both: Codes) -> None:
    """Copies a mix, and gives one attribute the other of two codes that add up to `both`."""
    for cell in range(mixes.shape[1]):
        mixes[place, cell] = mixes[source, cell]
    mixes[place, player] = both[player] - mixes[source, player]


@compiled
def _second_differences(row: Codes, others: Codes, present: Mask, outputs: Floats) -> Floats:
    """Others x pairs: what two attributes add together beyond apart, from `_neighbours`."""
    width, count = len(row), 0
    differences = np.zeros((len(others), width * (width - 1) // 2))
    for other in range(len(others)):
        players = np.flatnonzero(row != others[other])
        for _ in range(2):
            centre, singles = outputs[count], outputs[count + 1 : count + 1 + len(players)]
            count += 1 + len(players)
            for first in range(len(players)):
                for second in range(first + 1, len(players)):
                    one, two = players[first], players[second]
                    change = (outputs[count] - singles[first]) - (singles[second] - centre)
                    # Switching one in and the other out reverses the sign.
                    half = 0.5 if present[other, one] == present[other, two] else -0.5
                    differences[other, pair_place(one, two, width)] += half * change
                    count += 1
    return differences
