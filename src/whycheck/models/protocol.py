"""What explainers may ask of a model."""

from typing import Protocol

from whycheck._arrays import Floats


class Model(Protocol):
    """A classifier of encoded rows. Both methods give rows x classes."""

    def probabilities(self, inputs: Floats) -> Floats: ...

    def logits(self, inputs: Floats) -> Floats: ...
