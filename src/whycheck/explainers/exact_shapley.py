from collections.abc import Iterator
from functools import cache
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.special import comb

from whycheck._arrays import Codes, Floats, Indices, all_subsets, compiled
from whycheck._errors import NotSupported
from whycheck.explainers.background import Background
from whycheck.explainers.case import Case, Explanation, Method
from whycheck.explainers.games import BackgroundSize, Design, play_against_background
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
    budget: int = Field(default=100_000_000, ge=0)
    """With more players than that, the most queries for all the rows together."""

    def explain(self, case: Case, rng: np.random.Generator) -> Explanation:
        background = case.background(self.background)
        if reason := self.obstacle(case):
            raise NotSupported(reason)
        if case.queries.tabulated:
            values = play_against_background(case, background, self.output, exact_design).values
        else:
            values = _pair_by_pair(case, background, self.output)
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


def _pair_by_pair(case: Case, background: Background, output: Output) -> Floats:
    """Shapley values are linear in the game, so each background row can be played on its own.

    Only the attributes in which the two rows differ then matter, which is far fewer coalitions.
    """

    def requests() -> Iterator[tuple[tuple[int, Indices, float], Codes]]:
        for position, row in enumerate(case.rows):
            for other, weight in zip(background.rows, background.weights, strict=True):
                players = np.flatnonzero(row != other)
                yield (position, players, weight), _every_mix(row, other, players)

    values = np.zeros(case.rows.shape)
    for (position, players, weight), outputs in case.queries.at_each(requests(), output):
        worth = np.ascontiguousarray(outputs[:, case.targets[position]])
        values[position, players] += weight * _shapley(worth, _joining_weights(len(players)))
    return values


@cache
def _joining_weights(players: int) -> Floats:
    """The weight of joining k others. The padding stands for sizes that no player can join."""
    return np.append(1 / (players * comb(players - 1, np.arange(players))), 0)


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
def _shapley(worth: Floats, weights: Floats) -> Floats:
    """`(worth @ exact_design(players).coefficients)[::-1]`"""
    players = len(weights) - 1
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


def exact_design(players: int) -> Design:
    masks = all_subsets(players)
    sizes = masks.sum(axis=1, keepdims=True)
    weights = _joining_weights(players)
    return Design(masks, np.where(masks, weights[sizes - 1], -weights[sizes]))
