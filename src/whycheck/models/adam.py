"""Adam on cross-entropy for a ReLU network, compiled: at this size NumPy's overhead is the cost."""

from itertools import pairwise
from typing import Any

import numpy as np

from whycheck._arrays import Floats, Indices, compiled
from whycheck.models.network import Network

BATCH_SIZE = 128
_MOMENTUM_DECAY, _SCALE_DECAY, _EPSILON = 0.9, 0.999, 1e-8
# BLAS kernels add in different orders, and a long training turns their last bits into another
# network. Products of multiples of 2^-20 add up exactly, in any order, while they stay under 2^13.
_GRID = 2.0**20


class Adam:
    """From Glorot weights. A penalty that zeroed the noise inputs would flatter every explainer."""

    def __init__(self, widths: tuple[int, ...], rng: np.random.Generator) -> None:
        # One vector, so that a step updates it all at once. A layer's biases follow its weights.
        shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise(widths)]
        self._widths = np.array(widths)
        self._starts = np.cumsum([0, *(rows * columns for rows, columns in shapes)])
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
            rows, classes, self._state, self._widths, self._starts, self._steps, rate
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
    widths: Indices,
    starts: Indices,
    step: int,
    rate: float,
) -> int:
    parameters, momentum, scale = state[0], state[1], state[2]
    gradient, depth = np.empty(len(parameters)), len(widths) - 1
    for first in range(0, len(inputs), BATCH_SIZE):
        layers = [inputs[first : first + BATCH_SIZE]]
        rows, rounded = len(layers[0]), _on_grid(parameters)
        for layer in range(depth):
            width, split = widths[layer + 1], starts[layer + 1] - widths[layer + 1]
            values = np.dot(layers[layer], rounded[starts[layer] : split].reshape(-1, width))
            biases, floor = (
                parameters[split : split + width],
                -np.inf if layer == depth - 1 else 0.0,
            )
            for row in range(rows):
                for unit in range(width):
                    values[row, unit] = max(_on_grid(values[row, unit] + biases[unit]), floor)
            layers.append(values)
        # The logits become the loss's gradient at them.
        error, largest = layers[depth], _EPSILON**2
        for row in range(rows):
            top, total = -np.inf, 0.0
            for unit in range(widths[depth]):
                top = max(top, error[row, unit])
            for unit in range(widths[depth]):
                error[row, unit] = np.exp(error[row, unit] - top)
                total += error[row, unit]
            for unit in range(widths[depth]):
                error[row, unit] = error[row, unit] / total - (unit == labels[first + row])
                largest = max(largest, abs(error[row, unit]))
        # Scaled up, since the errors of a well-fitted batch are finer than the grid.
        error = _on_grid(error / largest)
        for layer in range(depth - 1, -1, -1):
            width, split = widths[layer + 1], starts[layer + 1] - widths[layer + 1]
            below, biases = layers[layer], gradient[split : split + width]
            np.dot(below.T, error, gradient[starts[layer] : split].reshape(-1, width))
            biases[:] = 0
            for row in range(rows):
                for unit in range(width):
                    biases[unit] += error[row, unit]
            if layer:
                error = np.dot(error, rounded[starts[layer] : split].reshape(-1, width).T)
                flat, active = error.reshape(-1), below.reshape(-1)
                for cell in range(len(flat)):
                    flat[cell] = _on_grid(flat[cell]) * (active[cell] > 0)
        gradient *= largest / rows
        step += 1
        pace, correction = rate / (1 - _MOMENTUM_DECAY**step), 1 / (1 - _SCALE_DECAY**step)
        for each in range(len(parameters)):
            momentum[each] += (1 - _MOMENTUM_DECAY) * (gradient[each] - momentum[each])
            scale[each] += (1 - _SCALE_DECAY) * (gradient[each] * gradient[each] - scale[each])
            spread = np.sqrt(scale[each] * correction) + _EPSILON
            parameters[each] -= pace * np.divide(momentum[each], spread)
    return step
