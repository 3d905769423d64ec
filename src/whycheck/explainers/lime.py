"""LIME (Ribeiro et al., 2016), for many rows at once."""

from typing import ClassVar

import numpy as np
import pandas as pd
from pydantic import Field

from whycheck._arrays import (
    Codes,
    Floats,
    Indices,
    batches,
    compiled,
    distinct_rows,
    independent_rows,
)
from whycheck.explainers.base import Attributions, Method
from whycheck.games.case import Case, of_background
from whycheck.models.model import Output

_CELLS_PER_BATCH, _PATTERNS_A_SAMPLE = 2**21, 4


class Lime(Method):
    """Ridge regression on "same as this row" indicators, over nearby samples.

    This is LIME (Ribeiro et al., 2016). It samples each attribute from its training values, and
    asks whether that equals the row's value, or for a number its quartile. No attribute is dropped.
    """

    name: ClassVar[str] = "lime"
    perturbs: ClassVar[bool] = True
    samples: int = Field(default=5_000, ge=2, le=100_000)
    """The samples for each row, including the row itself."""
    kernel_width: float | None = Field(default=None, ge=1e-3)
    """At width w, a sample with d differences weighs exp(-d / 2w²). By default, w = 0.75 √M."""
    alpha: float = Field(default=1.0, gt=0)
    """The ridge penalty."""
    output: Output = "probability"
    neighbourhoods: int = Field(default=16, ge=1, le=10_000)
    """The number of sets of samples that rows share. With a single set, one unlucky draw would
    move the score of a whole fold by tens of points."""

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        players = len(case.attributes)
        own = case.queries.at(case.rows, self.output)[np.arange(len(case.rows)), case.targets]
        width = self.kernel_width or 0.75 * np.sqrt(players)
        kernel = np.exp(-np.arange(players + 1) / (2 * width**2))
        bins = _quartile_bins(case)
        # A row's own values pick its neighbourhood, so the other rows in the batch do not matter.
        hashes = (case.ranks @ rng.integers(2**62, size=players)) >> 32
        assigned, seed = hashes % self.neighbourhoods, rng.integers(2**63)
        values = np.empty(case.rows.shape)
        numbers = np.unique(assigned)
        for number in case.parallel.tracked(numbers, len(numbers)):
            chosen, draws = assigned == number, np.random.default_rng([seed, number])
            neighbours = independent_rows(case.unweighted, self.samples - 1, draws)
            values[chosen] = local_ridge(
                _binned(case.rows[chosen], bins),
                case.targets[chosen],
                own[chosen],
                _binned(neighbours, bins),
                case.queries.at(neighbours, self.output),
                kernel,
                self.alpha,
            )
        return Attributions(values)


@of_background
def _quartile_bins(case: Case) -> dict[int, Indices]:
    """For each numeric attribute, the training quartile of each of its levels, or missing."""
    bins, training = {}, case.unweighted
    for position, attribute in enumerate(case.attributes):
        if attribute.numeric:
            levels = attribute.numbers()
            seen = pd.DataFrame(levels[training[:, position]])
            edges = seen.quantile([0.25, 0.5, 0.75]).to_numpy()
            quartiles = (levels > edges[:, None]).sum(axis=0)
            _, bins[position] = distinct_rows(np.where(np.isnan(levels), -1, quartiles))
    return bins


def _binned(rows: Codes, bins: dict[int, Indices]) -> Codes:
    binned = rows.copy()
    for position, by_level in bins.items():
        binned[:, position] = by_level[rows[:, position]]
    return binned


def local_ridge(
    rows: Codes,
    targets: Indices,
    own_outputs: Floats,
    neighbours: Codes,
    outputs: Floats,
    kernel: Floats,
    alpha: float,
) -> Floats:
    """Each row's ridge coefficients, with an unpenalised intercept. The row is a sample too."""
    first, kinds = distinct_rows(neighbours)
    counts = np.bincount(kinds).astype(np.float64)
    totals = np.array([np.bincount(kinds, weights=column) for column in outputs.T], np.float64)
    by_player = np.ascontiguousarray(neighbours[first].T)
    players = rows.shape[1]
    penalty = np.diag([alpha] * players + [0.0])
    coefficients = np.empty(rows.shape)
    equations = _by_pattern if 2**players <= _PATTERNS_A_SAMPLE * len(first) else _normal_equations
    for batch in batches(len(rows), players**2, _CELLS_PER_BATCH):
        gram, moments = equations(rows[batch], targets[batch], by_player, counts, totals, kernel)
        # The row itself matches everywhere, so it adds its weight to every entry.
        gram += kernel[0] + penalty
        moments += kernel[0] * own_outputs[batch, None]
        coefficients[batch] = np.linalg.solve(gram, moments[..., None])[:, :players, 0]
    return coefficients


@compiled
def _normal_equations(
    rows: Codes, targets: Indices, by_player: Codes, counts: Floats, totals: Floats, kernel: Floats
) -> tuple[Floats, Floats]:
    """`X.T @ W @ X` and `X.T @ W @ y` for each row, where X is its indicators and a column of 1."""
    players, samples = by_player.shape
    gram = np.empty((len(rows), players + 1, players + 1))
    moments = np.empty((len(rows), players + 1))
    same = np.ones((players + 1, samples), dtype=np.uint8)
    mismatches = np.empty(samples, dtype=np.uint32)
    weights, weighted_outputs, kept = np.empty(samples), np.empty(samples), np.empty(samples)
    for row in range(len(rows)):
        mismatches[:] = 0
        for player in range(players):
            code = rows[row, player]
            for sample in range(samples):
                same[player, sample] = by_player[player, sample] == code
                mismatches[sample] += by_player[player, sample] != code
        for sample in range(samples):
            weights[sample] = kernel[mismatches[sample]] * counts[sample]
            weighted_outputs[sample] = kernel[mismatches[sample]] * totals[targets[row], sample]
        for player in range(players + 1):
            total = 0.0
            for sample in range(samples):
                kept[sample] = weights[sample] * same[player, sample]
                total += weighted_outputs[sample] * same[player, sample]
            moments[row, player] = total
            for other in range(player + 1):
                total = 0.0
                for sample in range(samples):
                    total += kept[sample] * same[other, sample]
                gram[row, player, other] = gram[row, other, player] = total
    return gram, moments


@compiled
def _by_pattern(
    rows: Codes, targets: Indices, by_player: Codes, counts: Floats, totals: Floats, kernel: Floats
) -> tuple[Floats, Floats]:
    """`_normal_equations` for few players, from the totals of each pattern of indicators."""
    players, samples = by_player.shape
    gram = np.empty((len(rows), players + 1, players + 1))
    moments, patterns = np.empty((len(rows), players + 1)), np.empty(samples, dtype=np.uint32)
    ones = np.zeros(1 << players, dtype=np.int64)
    for pattern in range(1, len(ones)):
        ones[pattern] = ones[pattern >> 1] + (pattern & 1)
    closeness = kernel[players - ones]
    weights, outputs = np.empty(len(ones)), np.empty(len(ones))
    for row in range(len(rows)):
        patterns[:], weights[:], outputs[:], own = 0, 0, 0, totals[targets[row]]
        for player in range(players):
            code, bit = rows[row, player], np.uint32(1 << player)
            for sample in range(samples):
                patterns[sample] |= bit if by_player[player, sample] == code else np.uint32(0)
        for sample in range(samples):
            weights[patterns[sample]] += counts[sample]
            outputs[patterns[sample]] += own[sample]
        for pattern in range(len(ones)):
            weights[pattern] *= closeness[pattern]
            outputs[pattern] *= closeness[pattern]
        _sums_by_bit(outputs, players, moments[row])
        _sums_by_bit(weights, players, gram[row, players])
        # That has left the patterns of each player's own bit, summed over the higher bits.
        for player in range(players):
            _sums_by_bit(weights[1 << player :], player, gram[row, player])
            gram[row, player, players] = gram[row, players, player]
            for other in range(player):
                gram[row, other, player] = gram[row, player, other]
    return gram, moments


@compiled
def _sums_by_bit(table: Floats, bits: int, sums: Floats) -> None:
    """Gives each bit the sum over the positions that have it, and then the sum over all.

    It does so by folding the upper half of the table onto the lower, again and again.
    """
    for bit in range(bits - 1, -1, -1):
        lower, upper, total = table[: 1 << bit], table[1 << bit :], 0.0
        for position in range(len(lower)):
            total += upper[position]
            lower[position] += upper[position]
        sums[bit] = total
    sums[bits] = table[0]
