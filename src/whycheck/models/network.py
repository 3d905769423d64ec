"""A fully connected ReLU network with one logit a class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy.special import logit

from whycheck._arrays import Codes, Floats, Indices, Mask, batches, compiled
from whycheck.models import lanes
from whycheck.models.additive import Additive
from whycheck.models.decision import DecisionRule
from whycheck.models.formula import Formula, Sums
from whycheck.models.links import Softmax, softmax
from whycheck.models.model import Model, Output, Outputs
from whycheck.tables.encoding import Encoding

# Rows at a time: few enough that every layer's activations stay in the processor's cache.
BLOCK = 512
# Of a logit, as a share of the largest. The model may compute in single precision.
_ROUNDING = 1e-5

Slope = Callable[[int, Floats], Floats]
"""Given a hidden layer's position and its values before the ReLU, what to use as the derivative."""


@dataclass(frozen=True, eq=False)
class Network:
    weights: tuple[Floats, ...]
    """Inputs x outputs for each layer."""
    biases: tuple[Floats, ...]
    temperature: float = 1

    @classmethod
    def of(cls, weights: Sequence[Floats], biases: Sequence[Floats]) -> Self:
        """A network of these layers.

        A single output is the second class's log-odds, and its negative the first's.
        """
        weights = [np.array(layer, np.float64, order="C") for layer in weights]
        biases = [np.array(layer, np.float64) for layer in biases]
        if is_single := len(biases[-1]) == 1:
            weights[-1], biases[-1] = weights[-1] * [-1, 1], biases[-1] * [-1, 1]
        return cls(tuple(weights), tuple(biases), temperature=2 if is_single else 1)

    @cached_property
    def in_lanes(self) -> lanes.Layers | None:
        """A copy of the layers for the compiled kernels, if they fit."""
        if {len(each) for each in self.biases[:-1]} != {lanes.UNITS}:
            return None
        first, *inner, last = self.weights
        stacked = np.reshape(inner, (-1, lanes.UNITS, lanes.UNITS))
        arrays = first, stacked, self.biases[:-1], last.T, self.biases[-1]
        layers = lanes.Layers(*(np.array(each, np.float64, order="C") for each in arrays))
        return layers._replace(inner=lanes.aligned(layers.inner))

    def logits(self, inputs: Floats) -> Floats:
        if layers := self.in_lanes:
            return lanes.logits_at_inputs(layers, self._checked(inputs))
        logits = np.empty((len(inputs), len(self.biases[-1])))
        for block in batches(len(inputs), 1, BLOCK):
            logits[block] = self.onward(inputs[block] @ self.weights[0])[-1]
        return logits

    def probabilities(self, inputs: Floats) -> Floats:
        return softmax(self.logits(inputs), self.temperature)

    def preactivations(self, inputs: Floats) -> list[Floats]:
        """Each layer's values before its ReLU. The last are the logits."""
        layers: list[Floats] = []
        for weights, biases in zip(self.weights, self.biases, strict=True):
            before = (np.maximum(layers[-1], 0) if layers else inputs) @ weights
            before += biases
            layers.append(before)
        return layers

    def onward(self, sums: Floats) -> list[Floats]:
        """From the first layer's weighted sums: each hidden layer's output, and then the logits."""
        layers = []
        for biases, weights in zip(self.biases, self.weights[1:], strict=False):
            layers.append(_activated(sums, biases))
            sums = layers[-1] @ weights
        return [*layers, sums + self.biases[-1]]

    def gradient(self, inputs: Floats, targets: Indices, slope: Slope | None = None) -> Floats:
        """The gradient of each row's target logit. Another `slope` gives LRP or DeepLIFT."""
        if slope is None and (narrow := self.in_lanes):
            classes = np.arange(len(narrow.last))[targets].reshape(len(inputs))
            return lanes.gradients(narrow, self._checked(inputs), classes)
        gradients = np.empty(inputs.shape)
        for block in batches(len(inputs), 1, BLOCK):
            rows = inputs[block]
            layers = self.preactivations(rows) if slope else self.onward(rows @ self.weights[0])
            flowing = self.weights[-1].T.take(targets[block], axis=0)
            for layer in reversed(range(len(layers) - 1)):
                if slope:
                    flowing *= slope(layer, layers[layer])
                else:
                    _keep_active(flowing.reshape(-1), layers[layer].reshape(-1))
                flowing = flowing @ self.weights[layer].T
            gradients[block] = flowing
        return gradients

    def _checked(self, inputs: Floats) -> Floats:
        """Inputs as a kernel takes them, since it checks no index."""
        return np.ascontiguousarray(inputs, np.float64).reshape(len(inputs), len(self.weights[0]))


@compiled
def _activated(values: Floats, bias: Floats) -> Floats:
    """`np.maximum(values + bias, 0)`, in place."""
    for row in range(len(values)):
        for unit in range(len(bias)):
            values[row, unit] = max(values[row, unit] + bias[unit], 0.0)
    return values


@compiled
def _keep_active(flowing: Floats, outputs: Floats) -> None:
    """`flowing *= outputs > 0`"""
    for cell in range(len(flowing)):
        flowing[cell] *= outputs[cell] > 0


@dataclass(frozen=True, eq=False, kw_only=True)
class NetworkModel(Model):
    """A network on an encoding. It answers straight from codes, without building its inputs."""

    layers: Network
    encoding: Encoding
    # Past this, the cache has outgrown the processor's own.
    max_cached_states: ClassVar[int] = 2**22

    @classmethod
    def of(cls, network: Network, encoding: Encoding) -> Self:
        outputs = Outputs.of_classes(len(network.biases[-1]))
        return cls(layers=network, encoding=encoding, outputs=outputs)

    @property
    def network(self) -> Network:
        return self.layers

    def at_inputs(self, inputs: Floats, output: Output = "probability") -> Floats:
        return self._scaled(self.layers.logits(inputs), output)

    def predict(self, rows: Codes, output: Output = "probability") -> Floats:
        return self._from_terms(self.parts, rows, output)

    def from_sums(self, sums: Floats, output: Output) -> Floats:
        """Return rows x classes, from what `parts` gives."""
        rows = np.arange(len(sums), dtype=np.int32)[:, None]
        return self._from_terms(Additive(np.zeros(1, np.int64), sums), rows, output)

    def _from_terms(self, terms: Additive, rows: Codes, output: Output) -> Floats:
        if layers := self.layers.in_lanes:
            given = np.ascontiguousarray(rows), terms.starts, np.ascontiguousarray(terms.values)
            return self._scaled(lanes.logits_at_codes(layers, *given), output)
        logits = np.empty((len(rows), len(self.outputs.classes)))
        for block in batches(len(rows), 1, BLOCK):
            logits[block] = self.layers.onward(terms.at(rows[block]))[-1]
        return self._scaled(logits, output)

    @property
    def used(self) -> Mask:
        has_weights = self.layers.weights[0].any(axis=1)
        return np.bincount(self.encoding.owners, has_weights, len(self.sizes)) > 0

    def _scaled(self, logits: Floats, output: Output) -> Floats:
        return softmax(logits, self.layers.temperature) if output == "probability" else logits

    def with_log_odds(self) -> Self:
        (*weights, last), (*biases, offsets) = self.layers.weights, self.layers.biases
        if len(offsets) != 2:
            return self
        lead = np.array([[-1], [1]]) / self.layers.temperature
        return replace(self, layers=Network.of([*weights, last @ lead], [*biases, offsets @ lead]))

    def as_sum(self, output: Output) -> Additive | None:
        return self.parts if output != "probability" and len(self.layers.weights) == 1 else None

    @property
    def formulas(self) -> dict[Output, Formula | None]:
        """A single layer's outputs, as formulas of `parts`. Of two classes, the second's."""
        if len(self.layers.weights) > 1:
            return {}
        [biases], scale = self.layers.biases, 1 / self.layers.temperature
        sums = Formula.of(Sums(slice(0, len(biases))), len(biases))
        formula = Formula.mix([(sums, scale * np.eye(len(biases)))], scale * biases).then(Softmax())
        formula = formula.of_second_class() if len(biases) == 2 else formula
        return {"probability": formula, "raw": formula.before(-1)}

    def decision_rule(self, cut: float | None) -> DecisionRule | None:
        if len(self.layers.weights) > 1 or (cut is not None and not 0 < cut < 1):
            return None
        terms, (biases,) = self.parts, self.layers.biases
        largest = np.maximum.reduceat(np.abs(terms.values), terms.starts).sum(axis=0) + abs(biases)
        if cut is None:
            return DecisionRule(terms, np.eye(len(biases)), biases, _ROUNDING * (1 + largest.max()))
        weights = np.array([-1, 1]) / self.layers.temperature
        slack = _ROUNDING * (largest.max() + 1 / (cut * (1 - cut)))
        return DecisionRule.above(terms, weights, logit(cut) - biases @ weights, slack)

    @cached_property
    def parts(self) -> Additive:
        """What each level adds to the first layer."""
        first, owners = self.layers.weights[0], self.encoding.owners
        starts = np.cumsum([0, *map(len, self.encoding.blocks)])
        # Filled in place, since many numbers under a wide layer take a gigabyte.
        terms = np.empty((starts[-1], first.shape[1]))
        for n, block in enumerate(self.encoding.blocks):
            np.matmul(block, first[owners == n], out=terms[starts[n] : starts[n + 1]])
        return Additive(starts[:-1], terms)
