from typing import ClassVar

import numpy as np

from whycheck.explainers.case import Case, Explanation, Method


class Saliency(Method):
    """The absolute gradient of the logit."""

    name: ClassVar[str] = "saliency"

    def explain(self, case: Case, rng: np.random.Generator) -> Explanation:
        return case.by_attribute(np.abs(case.queries.gradient(case.inputs, case.targets)))
