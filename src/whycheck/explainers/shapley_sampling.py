from typing import ClassVar

import numpy as np
from pydantic import Field

from whycheck._errors import NotSupported
from whycheck.explainers.case import Case, Explanation, Method
from whycheck.explainers.games import BackgroundSize, Baseline, Design, play
from whycheck.explainers.queries import Output

_MAX_DESIGN_CELLS = 2**25


class ShapleySampling(Method):
    """The mean gain from adding each attribute, over random orders."""

    name: ClassVar[str] = "shapley_sampling"
    additive: ClassVar[bool] = True
    perturbs: ClassVar[bool] = True
    permutations: int = Field(default=5, ge=1, le=10_000)
    baseline: Baseline = "zero"
    background: BackgroundSize = 20
    output: Output = "logit"

    def explain(self, case: Case, rng: np.random.Generator) -> Explanation:
        if self.permutations * len(case.attributes) ** 2 > _MAX_DESIGN_CELLS:
            raise NotSupported("so many permutations of so many attributes do not fit in memory")
        seed = rng.integers(2**63)

        def design_for(players: int) -> Design:
            return permutation_design(players, self.permutations, np.random.default_rng(seed))

        return play(case, self.baseline, self.background, self.output, design_for)


class ShapleySamplingOfOwnModel(ShapleySampling):
    """Zero need not be a value that a user's model can take."""

    baseline: Baseline = "background"
    output: Output = "probability"


def permutation_design(players: int, count: int, rng: np.random.Generator) -> Design:
    turns = rng.permuted(np.tile(np.arange(players), (count, 1)), axis=1)[:, None, :]
    joined = np.arange(players + 1)[:, None]
    after, before = turns == joined - 1, turns == joined
    coefficients = (after.astype(np.float64) - before) / count
    return Design((turns < joined).reshape(-1, players), coefficients.reshape(-1, players))
