"""Trains the network of Tritscher et al.."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from whycheck._arrays import Floats, Indices, batches
from whycheck.models.network import Network, softmax

HIDDEN = (20,) * 5
LEARNING_RATE = 5e-3
BATCH_SIZE = 128
# Gradient explainers' scores still move by ten points between 2 and 20 epochs.
MIN_EPOCHS = 20
MAX_EPOCHS = 100
# An epoch of a small table passes over it again, so that it too gets enough updates.
MIN_STEPS_PER_EPOCH = 16

_MOMENTUM_DECAY, _SCALE_DECAY, _EPSILON = 0.9, 0.999, 1e-8
_FOCUSED_ROWS, _FOCUS, _RATE_DECAY = 2**14, 0.3, 0.98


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
    adam = _Adam(inputs.shape[1], int(labels.max()) + 1, rng)
    steps_per_pass = -(-len(inputs) // BATCH_SIZE)
    while True:
        for _ in range(-(-MIN_STEPS_PER_EPOCH // steps_per_pass)):
            order = rng.permutation(len(inputs))
            adam.learn(inputs[order], labels[order], LEARNING_RATE)
        yield adam.network


def _focused_epochs(inputs: Floats, labels: Indices, rng: np.random.Generator) -> Iterator[Network]:
    """For rules that plain training misses, such as those on ordinal codes or thresholds.

    Inputs are centred and scaled while it learns, the rate decays, and rows are drawn more often
    the worse they are fitted. What it yields is an ordinary network on the inputs as they came.
    """
    adam = _Adam(inputs.shape[1], int(labels.max()) + 1, rng)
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


class _Adam:
    """Adam on cross-entropy, from Glorot weights.

    There is no penalty: one that zeroed the noise inputs would flatter every explainer.
    """

    def __init__(self, inputs: int, classes: int, rng: np.random.Generator) -> None:
        widths = (inputs, *HIDDEN, classes)
        self._parameters, self.network = _flat_network(widths)
        self._gradient, self._gradients = _flat_network(widths)
        for weights in self.network.weights:
            limit = np.sqrt(6 / sum(weights.shape))
            weights[:] = rng.uniform(-limit, limit, weights.shape)
        self._momentum, self._scale = np.zeros((2, len(self._parameters)))
        self._step, self._classes = 0, classes

    def learn(self, inputs: Floats, labels: Indices, rate: float) -> None:
        gradient, momentum, scale = self._gradient, self._momentum, self._scale
        wanted = np.eye(self._classes)[labels]
        for batch in batches(len(inputs), 1, BATCH_SIZE):
            loss_gradient(self.network, inputs[batch], wanted[batch], self._gradients)
            self._step += 1
            momentum += (1 - _MOMENTUM_DECAY) * (gradient - momentum)
            scale += (1 - _SCALE_DECAY) * (gradient * gradient - scale)
            spread = np.sqrt(scale / (1 - _SCALE_DECAY**self._step)) + _EPSILON
            self._parameters -= rate / (1 - _MOMENTUM_DECAY**self._step) * momentum / spread


def loss_gradient(network: Network, inputs: Floats, wanted: Floats, into: Network) -> None:
    """Write the gradient of the mean cross-entropy into the arrays of `into`."""
    layers = network.preactivations(inputs)
    error = (softmax(layers[-1]) - wanted) / len(inputs)
    ones = np.ones(len(inputs))
    for layer in reversed(range(len(layers))):
        below = np.maximum(layers[layer - 1], 0) if layer else inputs
        np.matmul(below.T, error, out=into.weights[layer])
        np.matmul(ones, error, out=into.biases[layer])
        if layer:
            error = error @ network.weights[layer].T
            error *= below > 0


def _flat_network(widths: tuple[int, ...]) -> tuple[Floats, Network]:
    """A network whose arrays are views of one vector, so that Adam updates them all at once."""
    shapes = list(pairwise(widths))
    sizes = [inputs * outputs for inputs, outputs in shapes] + list(widths[1:])
    flat = np.zeros(sum(sizes))
    pieces = np.split(flat, np.cumsum(sizes)[:-1])
    weights = tuple(piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=False))
    return flat, Network(weights, tuple(pieces[len(shapes) :]))
