from typing import ClassVar

import numpy as np

from whycheck.explainers.case import Case, Explanation, Method


class GradientXInput(Method):
    """The gradient of the logit, times the input."""

    name: ClassVar[str] = "gradient_x_input"
    baseline: ClassVar[str] = "zero"

    def explain(self, case: Case, rng: np.random.Generator) -> Explanation:
        return case.by_attribute(case.inputs * case.queries.gradient(case.inputs, case.targets))
