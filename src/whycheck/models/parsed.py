"""What all models share that were parsed from another: that one has the last word."""

from dataclasses import dataclass, replace

import numpy as np

from whycheck._arrays import Codes, Floats, Indices
from whycheck.models.model import Model, Output
from whycheck.models.network import NetworkModel

MISREAD = "what was read from it does not give its own outputs"


@dataclass(frozen=True, eq=False, kw_only=True)
class ParsedModel(Model):
    """A model that computes another's outputs from its structure."""

    read: Model
    """The model that it was parsed from."""
    tolerance: float
    """How far its outputs may lie from that model's."""
    by_predict: bool = False
    """Whether that model's `predict` may part from its outputs by more than rounding."""

    def predict_once(self, rows: Codes) -> Floats:
        """Predict without setting up what pays only over many calls."""
        return self.predict(rows)

    def confirmed(self, rows: Codes, outputs: Floats) -> Model:
        # Rounding grows with the output, and these rows may lie beyond all that were tried.
        is_right = np.allclose(self.predict_once(rows), outputs, 1e-5, 2 * self.tolerance)
        return self if is_right else replace(self.read, unread=MISREAD)

    @property
    def deciding(self) -> Model:
        if self.by_predict:
            return self.read.deciding
        if self.by_column or not self.outputs.has_classes:
            return self
        return _TiesSettled(parsed=self, outputs=self.outputs, encoding=self.encoding)


@dataclass(frozen=True, eq=False, kw_only=True)
class ParsedNetwork(ParsedModel, NetworkModel):
    """The network inside a user's model."""


@dataclass(frozen=True, eq=False, kw_only=True)
class _TiesSettled(Model):
    """A parsed model that asks the original wherever rounding or a tie could change the class."""

    parsed: ParsedModel
    max_cached_states = 2**22

    @property
    def sizes(self) -> Indices:
        return self.parsed.sizes

    def predict(self, rows: Codes, output: Output = "probability") -> Floats:
        values = self.parsed.predict(rows)
        if (close := self.outputs.leads(values) <= 2 * self.parsed.tolerance).any():
            values[close] = self.parsed.read.deciding.predict(rows[close])
        return self.outputs.rescaled(values, output)

    def at_inputs(self, inputs: Floats, output: Output = "probability") -> Floats:
        return self.parsed.at_inputs(inputs, output)
