"""Trains ReLU networks with a compiled Adam, since NumPy's overhead would dominate.

`train_to_gate` trains the network of Tritscher et al., and `fit_perceptron` those that are tuned.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from whycheck._arrays import Floats, Indices, Labels, compiled, is_quantity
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

_PERCEPTRON_BATCH = 200
_TOLERANCE, _PATIENCE = 1e-4, 10
_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)


class Training(NamedTuple):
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
    """Yield the network after each epoch. The next one changes its weights."""
    adam = Adam(inputs.shape[1], int(labels.max()) + 1, rng)
    steps_per_pass = -(-len(inputs) // BATCH_SIZE)
    while True:
        for _ in range(-(-MIN_STEPS_PER_EPOCH // steps_per_pass)):
            order = rng.permutation(len(inputs))
            adam.learn(inputs[order], labels[order], LEARNING_RATE)
        yield adam.network


def _focused_epochs(inputs: Floats, labels: Indices, rng: np.random.Generator) -> Iterator[Network]:
    """Train harder, for rules on ordinal codes or thresholds that plain training misses.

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
        shapes = [(fan_in + 1, units) for fan_in, units in pairwise((columns, *HIDDEN, classes))]
        self._classes = classes
        self._starts = np.cumsum([0, *(rows * units for rows, units in shapes)])
        self._state = np.zeros((3, self._starts[-1]))
        pieces = np.split(self._state[0], self._starts[1:-1])
        self._layers = [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]
        for weights in self.network.weights:
            limit = np.sqrt(6 / sum(weights.shape))
            weights[:] = rng.uniform(-limit, limit, weights.shape)
        self._steps = 0

    @property
    def network(self) -> Network:
        """A new view of the weights, since a network keeps what it works out from them."""
        return Network(tuple(w[:-1] for w in self._layers), tuple(w[-1] for w in self._layers))

    def learn(self, inputs: Floats, labels: Indices, rate: float) -> None:
        """Pass once over the rows, in batches, in this order."""
        rows, classes = np.ascontiguousarray(_on_grid(inputs)), labels.astype(np.int64)
        self._steps = _pass(
            rows, classes, self._state, self._classes, self._starts, self._steps, rate
        )


@compiled
def _on_grid(values: Any) -> Any:
    """Round a number or an array to multiples of 1 / `_GRID`."""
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


def fit_perceptron(
    inputs: Floats,
    labels: Labels,
    seed: int,
    hidden_layer_sizes: int = 100,
    alpha: float = 1e-4,
    learning_rate_init: float = 1e-3,
    max_iter: int = 200,
) -> Network:
    """Fit scikit-learn's `MLPClassifier` with one hidden layer, or for a quantity `MLPRegressor`.

    Tuning fits thousands of small networks, and there the library's overhead is most of the time.
    This draws the same random numbers and takes the same steps, so it ends on the same weights.
    """
    rng = np.random.RandomState(seed)
    is_regression, units = is_quantity(labels), hidden_layer_sizes
    outputs = 1 if is_regression or labels.max() == 1 else int(labels.max()) + 1

    def glorot(fan_in: int, fan_out: int) -> Floats:
        """The weights, and below them the biases."""
        limit = np.sqrt(6 / (fan_in + fan_out))
        return rng.uniform(-limit, limit, (fan_in + 1, fan_out))

    first, second = glorot(inputs.shape[1], units), glorot(units, outputs)
    parameters = np.concatenate([first.ravel(), second.T.ravel()])
    moments = np.zeros((2, len(parameters)))
    padded = np.ascontiguousarray(np.column_stack([inputs, np.ones(len(inputs))]))
    settings = units, outputs, float(alpha), float(learning_rate_init), is_regression
    targets = labels.astype(np.float64)
    order, least, stalled = np.arange(len(inputs)), np.inf, 0
    for epoch in range(max_iter):
        rng.shuffle(order)
        loss = _perceptron_pass(padded, targets, order, parameters, moments, epoch, settings)
        stalled = stalled + 1 if loss > least - _TOLERANCE else 0
        least = min(least, loss)
        if stalled > _PATIENCE:
            break
    first = parameters[: first.size].reshape(first.shape)
    second = np.ascontiguousarray(parameters[first.size :].reshape(outputs, -1).T)
    if outputs == 1 and not is_regression:
        second = second * [-0.5, 0.5]
    return Network((first[:-1], second[:-1]), (first[-1], second[-1]))


@compiled
def _perceptron_pass(
    inputs: Floats,
    labels: Floats,
    order: Indices,
    parameters: Floats,
    moments: Floats,
    epoch: int,
    settings: tuple[int, int, float, float, bool],
) -> float:
    """Pass once over the rows, whose last column is 1, and return the mean penalised loss."""
    units, outputs, alpha, rate, is_regression = settings
    width, size = inputs.shape[1], inputs.shape[1] * units
    gradient = np.empty_like(parameters)
    first, second = parameters[:size].reshape(width, units), parameters[size:].reshape(outputs, -1)
    to_first = gradient[:size].reshape(width, units)
    to_second = gradient[size:].reshape(outputs, -1)
    penalised = np.ones_like(parameters)
    penalised[size - units : size] = 0
    penalised[size + units :: units + 1] = 0
    momentum, scale = moments[0], moments[1]
    errors, back = np.empty(outputs), np.empty(units)
    step, total = epoch * -(-len(order) // _PERCEPTRON_BATCH), 0.0
    for start in range(0, len(order), _PERCEPTRON_BATCH):
        rows = order[start : start + _PERCEPTRON_BATCH]
        batch = np.empty((len(rows), width))
        for row in range(len(rows)):
            for column in range(width):
                batch[row, column] = inputs[np.uint64(rows[row]), column]
        hidden = batch @ first
        to_second[:] = 0
        for row in range(len(rows)):
            label = labels[rows[row]]
            for output in range(outputs):
                logit = second[output, units]
                for unit in range(units):
                    logit += max(hidden[row, unit], 0.0) * second[output, unit]
                errors[output] = logit
            if is_regression:
                errors[0] -= label
                total += errors[0] ** 2 / 2
            elif outputs == 1:
                errors[0] = 1 / (1 + np.exp(-errors[0])) - label
                total -= np.log(max(1 - abs(errors[0]), _LEAST_PROBABILITY))
            else:
                top, mass = errors.max(), 0.0
                for output in range(outputs):
                    errors[output] = np.exp(errors[output] - top)
                    mass += errors[output]
                for output in range(outputs):
                    errors[output] /= mass
                total -= np.log(max(errors[int(label)], _LEAST_PROBABILITY))
                errors[int(label)] -= 1
            back[:] = 0
            for output in range(outputs):
                error = errors[output]
                to_second[output, units] += error
                for unit in range(units):
                    to_second[output, unit] += error * max(hidden[row, unit], 0.0)
                    back[unit] += error * second[output, unit]
            # From here on, the row holds the loss's gradient at the hidden layer.
            for unit in range(units):
                hidden[row, unit] = back[unit] * (hidden[row, unit] > 0)
        np.dot(batch.T, hidden, to_first)
        step, share = step + 1, 1 / len(rows)
        for each in range(len(parameters)):
            decay = alpha * penalised[each] * parameters[each]
            total += decay * parameters[each] / 2
            slope = (gradient[each] + decay) * share
            momentum[each] = _MOMENTUM_DECAY * momentum[each] + (1 - _MOMENTUM_DECAY) * slope
            scale[each] = _SCALE_DECAY * scale[each] + (1 - _SCALE_DECAY) * slope * slope
        pace = rate * np.sqrt(1 - _SCALE_DECAY**step) / (1 - _MOMENTUM_DECAY**step)
        for each in range(len(parameters)):
            parameters[each] -= pace * np.divide(momentum[each], np.sqrt(scale[each]) + _EPSILON)
    return total / len(order)
