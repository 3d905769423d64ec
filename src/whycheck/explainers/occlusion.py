from typing import ClassVar

import numpy as np

from whycheck.explainers.case import Case, Explanation, Method
from whycheck.explainers.games import BackgroundSize, Baseline, Design, play
from whycheck.explainers.queries import Output


class Occlusion(Method):
    """How much the output falls when one attribute is removed."""

    name: ClassVar[str] = "occlusion"
    perturbs: ClassVar[bool] = True
    baseline: Baseline = "zero"
    background: BackgroundSize = 20
    output: Output = "logit"

    def explain(self, case: Case, rng: np.random.Generator) -> Explanation:
        return play(case, self.baseline, self.background, self.output, _leave_one_out)


class OcclusionOfOwnModel(Occlusion):
    """Zero need not be a value that a user's model can take."""

    baseline: Baseline = "background"
    output: Output = "probability"


def _leave_one_out(players: int) -> Design:
    removed = np.eye(players + 1, players, dtype=bool)
    return Design(~removed, np.vstack([-np.eye(players), np.ones(players)]))
