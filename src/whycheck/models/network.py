"""A fully connected ReLU network with one logit a class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from whycheck._arrays import Floats, Indices, Mask, batches

# Rows at a time: few enough that every layer's activations stay in the processor's cache.
BLOCK = 512

Slope = Callable[[int, Floats], Floats | Mask]
"""Given a hidden layer's position and its values before the ReLU, what to use as the derivative."""


def relu_slope(layer: int, before: Floats) -> Mask:
    return before > 0


def softmax(logits: Floats, temperature: float = 1) -> Floats:
    # NumPy reduces slowly along a short last axis, so work with the classes first.
    by_class = np.array(logits.T, order="C")
    by_class -= by_class.max(axis=0)
    by_class /= temperature
    np.exp(by_class, out=by_class)
    by_class /= by_class.sum(axis=0)
    return by_class.T


@dataclass(frozen=True, eq=False)
class Network:
    weights: tuple[Floats, ...]
    """Inputs x outputs for each layer."""
    biases: tuple[Floats, ...]
    temperature: float = 1

    @classmethod
    def of(cls, weights: Sequence[Floats], biases: Sequence[Floats]) -> Self:
        """A single output is the second class's log-odds, and its negative the first's."""
        single = len(biases[-1]) == 1
        signs: list[float | Floats] = [
            *[1.0] * (len(biases) - 1),
            np.array([-1.0, 1.0]) if single else 1.0,
        ]
        return cls(
            tuple(
                np.ascontiguousarray(w * s, np.float64) for w, s in zip(weights, signs, strict=True)
            ),
            tuple(
                np.ascontiguousarray(b * s, np.float64) for b, s in zip(biases, signs, strict=True)
            ),
            temperature=2 if single else 1,
        )

    def logits(self, inputs: Floats) -> Floats:
        logits = np.empty((len(inputs), len(self.biases[-1])))
        for block in batches(len(inputs), 1, BLOCK):
            logits[block] = self.preactivations(inputs[block])[-1]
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

    def gradient(self, inputs: Floats, targets: Indices, slope: Slope = relu_slope) -> Floats:
        """The gradient of each row's target logit. Another `slope` gives LRP or DeepLIFT."""
        gradients = np.empty(inputs.shape)
        for block in batches(len(inputs), 1, BLOCK):
            hidden = self.preactivations(inputs[block])[:-1]
            flowing = self.weights[-1].T[targets[block]]
            for layer in reversed(range(len(hidden))):
                flowing *= slope(layer, hidden[layer])
                flowing = flowing @ self.weights[layer].T
            gradients[block] = flowing
        return gradients
