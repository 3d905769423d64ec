from typing import ClassVar

import numpy as np
from pydantic import Field

from whycheck._errors import NotSupported
from whycheck.explainers.base import Attributions, Method
from whycheck.explainers.shapley import permutation_shapley
from whycheck.games.background import BackgroundSize, Summary
from whycheck.games.case import SAMPLED_ROWS, Case
from whycheck.games.game import Baseline, Design, play_against_background, play_against_zero
from whycheck.models.model import Output

_MAX_DESIGN_CELLS = 2**25


class ShapleySampling(Method):
    """The mean gain from adding each attribute, over random orders."""

    name: ClassVar[str] = "shapley_sampling"
    additive: ClassVar[bool] = True
    perturbs: ClassVar[bool] = True
    permutations: int = Field(default=5, ge=1, le=10_000)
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
