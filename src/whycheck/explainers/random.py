from typing import ClassVar

import numpy as np

from whycheck.explainers.case import Case, Explanation, Method


class Random(Method):
    """A control: uniform noise that never looks at the model."""

    name: ClassVar[str] = "random"

    def explain(self, case: Case, rng: np.random.Generator) -> Explanation:
        seed = int(rng.integers(2**63))
        generators = (np.random.default_rng([seed, *row]) for row in case.ranks.tolist())
        return Explanation(np.array([each.random(len(case.attributes)) for each in generators]))
