"""What all models share that were parsed from another: that one has the last word."""

from dataclasses import dataclass, replace

import numpy as np

from whycheck._arrays import Codes, Floats, Indices
from whycheck.models.model import Model, Output
from whycheck.models.network import NetworkModel

MISREAD = "what was read from it does not give its own outputs"
_VISIBLE = 5e-4


@dataclass(frozen=True, eq=False, kw_only=True)
class ParsedModel(Model):
    """A model that computes another's outputs from its structure."""

    read: Model
    """The model that it was parsed from."""
    tolerance: float
    """How far its outputs may lie from that model's."""
    by_predict: bool = False
    """Whether that model's `predict` may part from its outputs by more than rounding."""

    def predict_within(self, rows: Codes) -> tuple[Floats, Floats | float]:
        """Return the outputs, and how far each row's may lie from the original's."""
        return self.predict(rows), self.tolerance

    def confirmed(self, rows: Codes, outputs: Floats) -> Model:
        ours, doubts = self.predict_within(rows)
        # Rounding grows with the output, and these rows may lie beyond all that were tried.
        allowed = 1e-5 * abs(outputs) + 2 * np.reshape(doubts, (-1, 1))
        # Where a steep link magnifies it, the values would visibly miss the model's output.
        allowed = np.minimum(allowed, 2 * self.tolerance + _VISIBLE * abs(outputs).max(initial=0))
        is_right = (abs(ours - outputs) <= allowed).all()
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
        values, doubts = self.parsed.predict_within(rows)
        if (close := self.outputs.leads(values) <= 2 * doubts).any():
            values[close] = self.parsed.exact_outputs(rows[close])
            if (close := close & np.isnan(values[:, 0])).any():
                values[close] = self.parsed.read.deciding.predict(rows[close])
        return self.outputs.rescaled(values, output)

    def at_inputs(self, inputs: Floats, output: Output = "probability") -> Floats:
        return self.parsed.at_inputs(inputs, output)
