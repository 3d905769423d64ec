from typing import ClassVar

import numpy as np

from whycheck.explainers.case import Case, Explanation, Method


class Saliency(Method):
    """The absolute gradient of the logit."""

    name: ClassVar[str] = "saliency"

    def explain(self, case: Case, rng: np.random.Generator) -> Explanation:
        gradients = case.queries.gradient(case.inputs, case.targets)
        return case.by_attribute(np.abs(gradients), magnitudes=True)
