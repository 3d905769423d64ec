"""The explainers that read the gradient of the logit."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from whycheck._arrays import Floats
from whycheck.explainers.base import Attributions, Method
from whycheck.games.case import Case


class Saliency(Method):
    """The absolute gradient of the logit.

    This follows Simonyan et al. (2014). It adds up the magnitudes of an attribute's columns, which
    favours attributes with many levels.
    """

    name: ClassVar[str] = "saliency"

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        gradients = case.queries.gradient(case.inputs, case.targets)
        return Attributions(case.by_attribute(np.abs(gradients)), magnitudes=True)


class SmoothGrad(Method):
    """Saliency averaged over noisy copies of the input.

    This follows Smilkov et al. (2017). The noise is Gaussian.
    """

    name: ClassVar[str] = "smoothgrad"
    samples: int = Field(default=50, ge=1, le=100_000)
    """The number of copies."""
    noise: float = Field(default=0.15, ge=0, le=100)
    """The standard deviation, as a share of each column's range in training."""

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        by_attribute = zip(case.queries.encoding.blocks, case.seen, strict=True)
        ranges = np.hstack([np.ptp(block[seen], axis=0) for block, seen in by_attribute])
        total = np.zeros(case.inputs.shape)
        for _ in range(self.samples):
            noisy = case.inputs + rng.normal(scale=self.noise * ranges)
            total += np.abs(case.queries.gradient(noisy, case.targets))
        return Attributions(case.by_attribute(total / self.samples), magnitudes=True)


class GradientXInput(Method):
    """The gradient of the logit, times the input.

    This follows Shrikumar et al. (2016).
    """

    name: ClassVar[str] = "gradient_x_input"
    baseline: ClassVar[str] = "zero"

    def explain(self, case: Case, rng: np.random.Generator) -> Attributions:
        return Attributions(case.by_attribute(case.inputs * self.gradients(case)))

    def gradients(self, case: Case) -> Floats:
        """Return what multiplies the input.

        The subclasses differ in nothing else, as Ancona et al. (2018) show.
        """
        return case.queries.gradient(case.inputs, case.targets)


class IntegratedGradients(GradientXInput):
    """The mean gradient on the line from zero to the input, times the input.

    This follows Sundararajan et al. (2017).
    """

    name: ClassVar[str] = "integrated_gradients"
    steps: int = Field(default=100, ge=1, le=100_000)
    """The points of the right Riemann sum."""

    def gradients(self, case: Case) -> Floats:
        total = np.zeros(case.inputs.shape)
        for step in range(1, self.steps + 1):
            total += case.queries.gradient(case.inputs * (step / self.steps), case.targets)
        return total / self.steps


class Lrp(GradientXInput):
    """Layer-wise relevance propagation by the epsilon rule.

    This follows Bach et al. (2015). It tends to `gradient_x_input` as epsilon tends to 0.
    """

    name: ClassVar[str] = "lrp"
    epsilon: float = Field(default=1e-4, gt=0)
    """What is added to each unit's output before dividing by it."""

    def gradients(self, case: Case) -> Floats:
        # Each ReLU's slope is its output over its input.
        def slope(layer: int, before: Floats) -> Floats:
            after = np.maximum(before, 0)
            return after / (after + self.epsilon)

        return case.queries.gradient(case.inputs, case.targets, slope)


class DeepLift(GradientXInput):
    """DeepLIFT by the rescale rule, from a zero baseline.

    This follows Shrikumar et al. (2017).
    """

    name: ClassVar[str] = "deeplift"
    additive: ClassVar[bool] = True

    def gradients(self, case: Case) -> Floats:
        zeros = np.zeros(case.inputs.shape)
        baseline = case.model.require_network().preactivations(zeros[:1])
        case.queries.log.record(len(zeros), zeros.__getitem__)

        def slope(layer: int, before: Floats) -> Floats:
            change = before - baseline[layer]
            rise = np.maximum(before, 0) - np.maximum(baseline[layer], 0)
            # Where the change is too small to divide by, take the derivative at the midpoint.
            slopes = (before + baseline[layer] > 0).astype(np.float64)
            np.divide(rise, change, out=slopes, where=np.abs(change) >= 1e-5)
            return slopes

        return case.queries.gradient(case.inputs, case.targets, slope)
