"""Shapley values estimated from some of the coalitions: by regression, or along random orders."""

import math
from contextlib import suppress
from itertools import combinations
from typing import ClassVar

import numpy as np
from pydantic import Field

from whycheck._arrays import Floats, Indices, Mask, distinct_rows
from whycheck._errors import NotSupported
from whycheck.explainers.base import Attributions, Method, estimated, known_exactly
from whycheck.explainers.shapley import permutation_shapley
from whycheck.games.background import Background, BackgroundSize, Summary
from whycheck.games.case import SAMPLED_ROWS, Case
from whycheck.games.game import (
    Baseline,
    Design,
    differing,
    play_against_background,
    play_against_zero,
)
from whycheck.models.model import Output

_MAX_ROUNDS_OF_DRAWS = 20
_MAX_DESIGN_CELLS = 2**25


class KernelShap(Method):
    """Shapley values by weighted regression on up to 2M + 2048 coalitions of M attributes.

    This is KernelSHAP (Lundberg and Lee, 2017), with no L1 penalty. The smallest and largest
    coalitions are enumerated, and the rest are sampled in complementary pairs. A large background
    is cut to 128 rows.
    """

    name: ClassVar[str] = "kernel_shap"
    additive: ClassVar[bool] = True
    perturbs: ClassVar[bool] = True
    samples: int | None = Field(default=None, ge=2, le=100_000)
    """The coalitions: by default 2M + 2048, or at most 8M + 512 against a sampled background."""
    background: BackgroundSize = None
    summary: Summary | None = None
    output: Output = "probability"

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        seed, background = rng.integers(2**63), case.background(self.background, self.summary)

        def budget(players: int) -> int:
            return self.samples or usual_budget(players, background)

        def design_for(players: int) -> Design:
            draws = np.random.default_rng(seed)
            # A small budget's coalitions may by chance never tell two attributes apart.
            for _ in range(_MAX_ROUNDS_OF_DRAWS):
                with suppress(NotSupported):
                    return regression_design(*coalitions(players, budget(players), draws))
            return regression_design(*coalitions(players, budget(players), draws))

        values, variances = play_against_background(case, background, self.output, design_for)
        if background.kind != "whole":
            return estimated(case, background, self.output, values, variances, adds_up=True)
        players = differing(case, background).sum(axis=1).tolist()
        sampled = np.array([2**count - 2 > budget(count) for count in players])
        if not sampled.any():
            return known_exactly(values, background)
        draws = budget(len(case.attributes))
        estimate = estimated(
            case, background, self.output, values, variances, adds_up=True, draws=draws
        )
        if estimate.errors is not None:
            estimate.errors[~sampled] = 0
        return estimate


def usual_budget(players: int, background: Background) -> int:
    """shap's number of coalitions; or fewer against a sample of rows, whose error is far larger."""
    budget = 2 * players + 2048
    return min(budget, 8 * players + 512) if background.kind == "sample" else budget


def coalitions(players: int, budget: int, rng: np.random.Generator) -> tuple[Mask, Floats, Floats]:
    """Complementary pairs of coalitions, their kernel weights, and how often the last were drawn.

    Sizes are enumerated from the outside in, for as long as a size's share of the remaining budget
    covers it. The other sizes are sampled.
    """
    sizes = np.arange(1, players // 2 + 1)
    # A pair is named by its smaller half; an even split is its own complement's size.
    halves = np.where(2 * sizes == players, 1, 2)
    mass = halves / (sizes * (players - sizes))
    masks, weights = [np.zeros((0, players), dtype=bool)], [np.zeros(0)]
    pairs_left, counts = budget // 2, np.zeros(0)
    complete = budget >= 2**players - 2
    for position, size in enumerate(sizes.tolist()):
        pairs = math.comb(players, size) * int(halves[position]) // 2
        share = mass[position:] / mass[position:].sum()
        if not complete and pairs > pairs_left * share[0] + 1e-9:
            sampled, counts = _sampled_pairs(players, sizes[position:], share, pairs_left, rng)
            masks.append(sampled)
            weights.append(mass[position:].sum() * counts / max(counts.sum(), 1))
            break
        # In counting order the first half of the even splits hold player 0: one from each pair.
        members = np.array(list(combinations(range(players), size))[:pairs])
        masks.append(np.zeros((pairs, players), dtype=bool))
        np.put_along_axis(masks[-1], members, True, axis=1)
        weights.append(np.full(pairs, mass[position] / pairs))
        pairs_left -= pairs
    chosen = np.concatenate(masks)
    return np.concatenate([chosen, ~chosen]), np.tile(np.concatenate(weights), 2), counts


def _sampled_pairs(
    players: int, sizes: Indices, share: Floats, pairs: int, rng: np.random.Generator
) -> tuple[Mask, Floats]:
    """Draw until there are enough distinct pairs. A repeat adds weight, and costs no query."""
    drawn = np.zeros((0, players), dtype=bool)
    for _ in range(_MAX_ROUNDS_OF_DRAWS):
        wanted = rng.choice(sizes, size=2 * pairs + 1, p=share)
        masks = rng.permuted(np.arange(players) < wanted[:, None], axis=1)
        drawn = np.concatenate([drawn, masks ^ masks[:, :1]])
        first, kinds = distinct_rows(drawn)
        if len(first) > pairs:
            first, kinds = first[:pairs], kinds[: first[pairs]]
            break
    return drawn[first], np.bincount(kinds).astype(np.float64)


def regression_design(masks: Mask, weights: Floats, counts: Floats) -> Design:
    """Weighted least squares, constrained so that attributions sum to `v(all) - v(none)`."""
    players = masks.shape[1]
    # Start from an even split of the total, and regress for deviations that sum to zero.
    shares = masks.mean(axis=1)
    centred = masks - shares[:, None]
    gram = centred.T @ (centred * weights[:, None]) + 1 / players
    if np.linalg.matrix_rank(gram, hermitian=True) < players:
        raise NotSupported(
            f"{len(masks)} coalitions cannot determine {players} attributions; raise `samples`"
        )
    sampled = np.linalg.solve(gram, centred.T * weights).T
    everyone = 1 / players - shares @ sampled
    no_one = -everyone - sampled.sum(axis=0)
    ends = np.array([[True] * players, [False] * players])
    drawn = np.arange(len(masks) // 2 - len(counts), len(masks) // 2)

    def variances(worth: Floats, values: Floats) -> Floats:
        """The sandwich estimate over the drawn pairs. Enumerated ones add no error.

        A coalition and its complement have opposite coefficients, so a pair acts as one draw.
        """
        if not len(drawn):
            return np.zeros_like(values)
        residuals = worth[:, :-2] - values @ masks.T
        gaps = residuals[:, drawn] - residuals[:, drawn + len(masks) // 2]
        # The fit leans toward each pair by its leverage, which hides that much of its residual.
        leverage = 2 * (sampled[drawn] * centred[drawn]).sum(axis=1) / counts
        gaps /= np.maximum(1 - leverage, 1e-6)
        squares = gaps**2 @ (sampled[drawn] ** 2 / counts[:, None])
        return np.asarray(squares - (gaps @ sampled[drawn]) ** 2 / counts.sum()).clip(min=0)

    return Design(np.concatenate([masks, ends]), np.vstack([sampled, everyone, no_one]), variances)


class ShapleySampling(Method):
    """The mean gain from adding each attribute, over random orders.

    This is the sampling of Štrumbelj and Kononenko (2010). Against real rows, it draws 128.
    """

    name: ClassVar[str] = "shapley_sampling"
    additive: ClassVar[bool] = True
    perturbs: ClassVar[bool] = True
    permutations: int = Field(default=5, ge=1, le=10_000)
    """The random orders. Each sampled background row gets its own; otherwise rows share them."""
    baseline: Baseline = "zero"
    background: BackgroundSize = None
    summary: Summary | None = None
    output: Output = "logit"

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        if self.permutations * len(case.attributes) ** 2 > _MAX_DESIGN_CELLS:
            raise NotSupported("so many permutations of so many attributes do not fit in memory")
        if self.baseline == "background" and (self.summary or case.summary) == "rows":
            draws = self.background or SAMPLED_ROWS
            return permutation_shapley(case, draws, self.permutations, self.output, rng)
        seed = rng.integers(2**63)

        def design_for(players: int) -> Design:
            return permutation_design(players, self.permutations, np.random.default_rng(seed))

        if self.baseline == "zero":
            design = design_for(len(case.attributes))
            return Attributions(play_against_zero(case, self.output, design))
        centres = case.background(self.background, "kmeans")
        values, _ = play_against_background(case, centres, self.output, design_for)
        return Attributions(values, background=centres)


class ShapleySamplingOfOwnModel(ShapleySampling):
    """`shapley_sampling` against the background, since a user's model may not take zeros."""

    baseline: Baseline = "background"
    output: Output = "probability"


def permutation_design(players: int, count: int, rng: np.random.Generator) -> Design:
    turns = rng.permuted(np.tile(np.arange(players), (count, 1)), axis=1)[:, None, :]
    joined = np.arange(players + 1)[:, None]
    after, before = turns == joined - 1, turns == joined
    coefficients = (after.astype(np.float64) - before) / count
    return Design((turns < joined).reshape(-1, players), coefficients.reshape(-1, players))
