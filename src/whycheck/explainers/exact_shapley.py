from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.special import comb

from whycheck._arrays import all_subsets
from whycheck._errors import NotSupported
from whycheck.explainers.case import Case, Explanation, Method
from whycheck.explainers.games import BackgroundSize, Design, play_against_background
from whycheck.explainers.queries import Output


class ExactShapley(Method):
    """Shapley values from every coalition, with KernelSHAP's background."""

    name: ClassVar[str] = "exact_shapley"
    background: BackgroundSize = 20
    output: Output = "probability"
    max_players: int = Field(default=14, ge=1, le=20)

    def explain(self, case: Case, rng: np.random.Generator) -> Explanation:
        background = case.background(self.background)
        players = int((case.rows[:, None] != background.rows).any(axis=1).sum(axis=1).max())
        if players > self.max_players:
            raise NotSupported(
                f"it would visit all 2^{players} coalitions of {players} attributes, "
                f"and max_players is {self.max_players}"
            )
        return Explanation(play_against_background(case, background, self.output, exact_design))


def exact_design(players: int) -> Design:
    masks = all_subsets(players)
    sizes = masks.sum(axis=1, keepdims=True)
    # The weight of joining k others. The padding stands for sizes that no player can join.
    weights = np.append(1 / (players * comb(players - 1, np.arange(players))), 0)
    return Design(masks, np.where(masks, weights[sizes - 1], -weights[sizes]))
