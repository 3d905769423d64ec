"""Trains the network of Tritscher et al., with a compiled Adam: NumPy's overhead would dominate."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from whycheck._arrays import Floats, Indices, compiled
from whycheck.models.lanes import UNITS, product
from whycheck.models.network import Network

HIDDEN = (UNITS,) * 5
LEARNING_RATE = 5e-3
# Gradient explainers' scores still move by ten points between 2 and 20 epochs.
MIN_EPOCHS = 20
MAX_EPOCHS = 100
# An epoch of a small table passes over it again, so that it too gets enough updates.
MIN_STEPS_PER_EPOCH = 16

_FOCUSED_ROWS, _FOCUS, _RATE_DECAY = 2**14, 0.3, 0.98
BATCH_SIZE = 128
_MOMENTUM_DECAY, _SCALE_DECAY, _EPSILON = 0.9, 0.999, 1e-8
# BLAS kernels add in different orders, and a long training turns their last bits into another
# network. Products of multiples of 2^-20 add up exactly, in any order, while they stay under 2^13.
_GRID = 2.0**20


@dataclass(frozen=True)
class Training:
    network: Network | None
    """None if no attempt passed the gate."""
    attempts: int
    epochs: int


def train_to_gate(
    inputs: Floats,
    labels: Indices,
    passes: Callable[[Network], bool],
    rng: np.random.Generator,
    attempts: int,
    *,
    focused: bool = False,
) -> Training:
    """Train, and restart from new weights, until a network passes."""
    for attempt in range(1, attempts + 1):
        epochs = (_focused_epochs if focused else _epochs)(inputs, labels, rng)
        for epoch, network in zip(range(1, MAX_EPOCHS + 1), epochs, strict=False):
            if epoch >= MIN_EPOCHS and passes(network):
                return Training(network, attempt, epoch)
    return Training(None, attempts, MAX_EPOCHS)


def _epochs(inputs: Floats, labels: Indices, rng: np.random.Generator) -> Iterator[Network]:
    """Yields the same, changing network each epoch."""
    adam = Adam(inputs.shape[1], int(labels.max()) + 1, rng)
    steps_per_pass = -(-len(inputs) // BATCH_SIZE)
    while True:
        for _ in range(-(-MIN_STEPS_PER_EPOCH // steps_per_pass)):
            order = rng.permutation(len(inputs))
            adam.learn(inputs[order], labels[order], LEARNING_RATE)
        yield adam.network


def _focused_epochs(inputs: Floats, labels: Indices, rng: np.random.Generator) -> Iterator[Network]:
    """Trains harder, for rules on ordinal codes or thresholds that plain training misses.

    Inputs are centred and scaled while it learns, the rate decays, and rows are drawn more often
    the worse they are fitted. What it yields is an ordinary network on the inputs as they came.
    """
    adam = Adam(inputs.shape[1], int(labels.max()) + 1, rng)
    centre, spread = inputs.mean(axis=0), np.maximum(inputs.std(axis=0), 1)
    chances, rate = None, LEARNING_RATE
    while True:
        rate *= _RATE_DECAY
        drawn = rng.choice(len(inputs), min(_FOCUSED_ROWS, 8 * len(inputs)), p=chances)
        adam.learn((inputs[drawn] - centre) / spread, labels[drawn], rate)
        weights, biases = adam.network.weights, adam.network.biases
        first = weights[0] / spread[:, None]
        network = Network((first, *weights[1:]), (biases[0] - centre @ first, *biases[1:]))
        doubts = 1 - network.probabilities(inputs)[np.arange(len(inputs)), labels]
        chances = _FOCUS * doubts + doubts.mean() + 1e-12
        chances /= chances.sum()
        yield network


class Adam:
    """Trains the ReLU network by Adam, from Glorot weights.

    There is no penalty, since one that zeroed the noise inputs would flatter every explainer.
    """

    def __init__(self, columns: int, classes: int, rng: np.random.Generator) -> None:
        # One vector, so that a step updates it all at once. A layer's biases follow its weights.
        shapes = [
            (inputs + 1, outputs) for inputs, outputs in pairwise((columns, *HIDDEN, classes))
        ]
        self._classes = classes
        self._starts = np.cumsum([0, *(rows * units for rows, units in shapes)])
        self._state = np.zeros((3, self._starts[-1]))
        pieces = np.split(self._state[0], self._starts[1:-1])
        layers = [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]
        self.network = Network(
            tuple(each[:-1] for each in layers), tuple(each[-1] for each in layers)
        )
        for weights in self.network.weights:
            limit = np.sqrt(6 / sum(weights.shape))
            weights[:] = rng.uniform(-limit, limit, weights.shape)
        self._steps = 0

    def learn(self, inputs: Floats, labels: Indices, rate: float) -> None:
        """One pass over the rows, in batches, in this order."""
        rows, classes = np.ascontiguousarray(_on_grid(inputs)), labels.astype(np.int64)
        self._steps = _pass(
            rows, classes, self._state, self._classes, self._starts, self._steps, rate
        )


@compiled
def _on_grid(values: Any) -> Any:
    """Rounds a number or an array to multiples of 1 / `_GRID`."""
    return np.rint(values * _GRID) / _GRID


@compiled
def _pass(
    inputs: Floats,
    labels: Indices,
    state: Floats,
    classes: int,
    starts: Indices,
    step: int,
    rate: float,
) -> int:
    parameters, momentum, scale = state[0], state[1], state[2]
    gradient, depth = np.empty(len(parameters)), len(starts) - 1
    zeros, ones = np.zeros(UNITS), np.ones((1, BATCH_SIZE))
    for first in range(0, len(inputs), BATCH_SIZE):
        layers = [inputs[first : first + BATCH_SIZE]]
        rows, rounded = len(layers[0]), _on_grid(parameters)
        for layer in range(depth - 1):
            split, values = starts[layer + 1] - UNITS, np.empty((rows, UNITS))
            product(layers[layer], rounded[starts[layer] : split], parameters[split:], values)
            flat = values.reshape(-1)
            for cell in range(len(flat)):
                flat[cell] = max(_on_grid(flat[cell]), 0.0)
            layers.append(values)
        split = len(parameters) - classes
        last = rounded[starts[depth - 1] : split].reshape(UNITS, classes)
        error = _on_grid(np.dot(layers[-1], last) + parameters[split:])
        # The logits become the loss's gradient at them.
        largest = _EPSILON**2
        for row in range(rows):
            top, total = -np.inf, 0.0
            for unit in range(classes):
                top = max(top, error[row, unit])
            for unit in range(classes):
                error[row, unit] = np.exp(error[row, unit] - top)
                total += error[row, unit]
            for unit in range(classes):
                error[row, unit] = error[row, unit] / total - (unit == labels[first + row])
                largest = max(largest, abs(error[row, unit]))
        # Scaled up, since the errors of a well-fitted batch are finer than the grid.
        error = _on_grid(error / largest)
        np.dot(layers[-1].T, error, gradient[starts[depth - 1] : split].reshape(UNITS, classes))
        gradient[split:] = np.dot(ones[0, :rows], error)
        for layer in range(depth - 2, -1, -1):
            above = rounded[starts[layer + 1] : starts[layer + 2] - error.shape[1]]
            flowing, split = np.empty((rows, UNITS)), starts[layer + 1] - UNITS
            product(error, above.reshape(UNITS, -1).T.copy().reshape(-1), zeros, flowing)
            error, flat, active = flowing, flowing.reshape(-1), layers[layer + 1].reshape(-1)
            for cell in range(len(flat)):
                flat[cell] = _on_grid(flat[cell]) * (active[cell] > 0)
            product(layers[layer].T, error, zeros, gradient[starts[layer] :])
            product(ones[:, :rows], error, zeros, gradient[split:])
        gradient *= largest / rows
        step += 1
        pace, correction = rate / (1 - _MOMENTUM_DECAY**step), 1 / (1 - _SCALE_DECAY**step)
        for each in range(len(parameters)):
            momentum[each] += (1 - _MOMENTUM_DECAY) * (gradient[each] - momentum[each])
            scale[each] += (1 - _SCALE_DECAY) * (gradient[each] * gradient[each] - scale[each])
            spread = np.sqrt(scale[each] * correction) + _EPSILON
            parameters[each] -= pace * np.divide(momentum[each], spread)
    return step
