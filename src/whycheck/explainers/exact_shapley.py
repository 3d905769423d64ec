from collections.abc import Iterator
from functools import cache
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.special import comb

from whycheck._arrays import Codes, Floats, Indices, compiled
from whycheck._errors import NotSupported
from whycheck.explainers.background import Background
from whycheck.explainers.case import Case, Explanation, Method
from whycheck.explainers.games import BackgroundSize
from whycheck.explainers.queries import Output

MAX_DIFFERING = 20
_CHEAP = 4_096


class ExactShapley(Method):
    """Shapley values from every coalition, with KernelSHAP's background."""

    name: ClassVar[str] = "exact_shapley"
    additive: ClassVar[bool] = True
    perturbs: ClassVar[bool] = True
    background: BackgroundSize = 20
    output: Output = "probability"
    max_players: int = Field(default=14, ge=1, le=MAX_DIFFERING)
    budget: int = Field(default=50_000_000, ge=0)
    """With more players than that, the most queries for all the rows together."""

    def explain(self, case: Case, rng: np.random.Generator) -> Explanation:
        background = case.background(self.background)
        if reason := self.obstacle(case):
            raise NotSupported(reason)
        asked = (2.0 ** (case.rows[:, None] != background.rows).sum(axis=2)).sum()
        queries = case.queries
        play = _over_table if queries.tabulated and queries.states <= asked else _pair_by_pair
        values = play(case, background, self.output)
        return Explanation(values, errors=np.zeros_like(values))

    def obstacle(self, case: Case) -> str:
        """Why the case is too costly, or nothing."""
        differs = case.rows[:, None] != case.background(self.background).rows
        counts = differs.sum(axis=2)
        if differs.any(axis=1).sum(axis=1).max() <= self.max_players:
            return ""
        if counts.max() > MAX_DIFFERING:
            return f"a row and a background row differ in more than {MAX_DIFFERING} players"
        if (2**counts).sum() > self.budget:
            return (
                f"there are more than max_players={self.max_players} players, and visiting every "
                f"coalition would take more than budget={self.budget:,} queries"
            )
        return ""


def is_cheap(case: Case) -> bool:
    """Whether it costs about what KernelSHAP does. The rows to explain have no say in that."""
    rows = case.background(ExactShapley().background).rows
    counts = (rows[:, None] != rows).sum(axis=2)
    return rows.shape[1] <= MAX_DIFFERING and bool(np.mean(2.0**counts) <= _CHEAP)


# Shapley values are linear in the game, so each background row can be played on its own. Only the
# attributes in which the two rows differ then matter, which is far fewer coalitions.


def _pair_by_pair(case: Case, background: Background, output: Output) -> Floats:
    def requests() -> Iterator[tuple[tuple[int, Indices, float], Codes]]:
        for position, row in enumerate(case.rows):
            for other, weight in zip(background.rows, background.weights, strict=True):
                players = np.flatnonzero(row != other)
                yield (position, players, weight), _every_mix(row, other, players)

    values, joining = np.zeros(case.rows.shape), _joining_weights()
    for (position, players, weight), outputs in case.queries.at_each(requests(), output):
        worth = np.ascontiguousarray(outputs[:, case.targets[position]])
        values[position, players] += weight * _shapley(worth, joining, len(players))
    return values


def _over_table(case: Case, background: Background, output: Output) -> Floats:
    queries, others = case.queries, background.rows
    differs = (case.rows[:, None] != others).reshape(-1, others.shape[1])
    ends = np.cumsum(2 ** differs.sum(axis=1))

    def inputs_at(chosen: Indices) -> Floats:
        pairs = np.searchsorted(ends, chosen, side="right")
        bits = (chosen[:, None] >> (differs[pairs].cumsum(axis=1) - 1).clip(min=0)) & 1
        row, other = np.divmod(pairs, len(others))
        return queries.encoding.transform(np.where(bits, case.rows[row], others[other]))

    queries.traffic.record(int(ends[-1]), inputs_at)
    table, strides = queries.whole_table(output)
    return _pairs_in_table(
        table,
        case.targets,
        case.rows * strides,
        others * strides,
        background.weights,
        _joining_weights(),
    )


@cache
def _joining_weights() -> Floats:
    """Players x k: the weight of joining k others, and 0 for sizes that no player can join."""
    weights = np.zeros((MAX_DIFFERING + 1, MAX_DIFFERING + 2))
    for players in range(1, MAX_DIFFERING + 1):
        weights[players, :players] = 1 / (players * comb(players - 1, np.arange(players)))
    return weights


@compiled
def _every_mix(row: Codes, other: Codes, players: Indices) -> Codes:
    """Bit k of a mix's position says whether `players[k]` has the row's value."""
    width = len(row)
    mixes = np.empty(width << len(players), dtype=np.int32)
    mixes[:width] = other
    for bit, player in enumerate(players):
        filled = width << bit
        for cell in range(filled):
            mixes[filled + cell] = mixes[cell]
        mixes[filled + player : 2 * filled : width] = row[player]
    return mixes.reshape(-1, width)


@compiled
def _shapley(worth: Floats, joining: Floats, players: int) -> Floats:
    """Bit k of a coalition's position in `worth` says whether player k is in it."""
    weights = joining[players]
    sizes, inside = np.zeros(len(worth), dtype=np.int64), np.empty(len(worth))
    outside = 0.0
    for coalition in range(len(worth)):
        size = sizes[coalition] = sizes[coalition >> 1] + (coalition & 1)
        outside += weights[size] * worth[coalition]
        inside[coalition] = (weights[size - 1] + weights[size]) * worth[coalition]
    values = np.empty(players)
    # Sum the half that holds the last player, fold it onto the other, and go on with one fewer.
    for player in range(players - 1, -1, -1):
        half = 1 << player
        values[player] = inside[half : 2 * half].sum() - outside
        for coalition in range(half):
            inside[coalition] += inside[half + coalition]
    return values


@compiled
def _pairs_in_table(
    table: Floats,
    targets: Indices,
    rows: Indices,
    others: Indices,
    weights: Floats,
    joining: Floats,
) -> Floats:
    """`_pair_by_pair`, where the sum of a row's terms is its place in the table."""
    values, players = np.zeros(rows.shape), np.empty(rows.shape[1], dtype=np.int64)
    keys, worth = np.empty(table.shape[1], dtype=np.int64), np.empty(table.shape[1])
    for row in range(len(rows)):
        for other in range(len(others)):
            keys[0], count = others[other].sum(), 0
            for player in range(rows.shape[1]):
                step = rows[row, player] - others[other, player]
                if step:
                    for coalition in range(1 << count):
                        keys[(1 << count) + coalition] = keys[coalition] + step
                    players[count], count = player, count + 1
            for coalition in range(1 << count):
                worth[coalition] = table[targets[row], keys[coalition]]
            found = _shapley(worth[: 1 << count], joining, count)
            for bit in range(count):
                values[row, players[bit]] += weights[other] * found[bit]
    return values
