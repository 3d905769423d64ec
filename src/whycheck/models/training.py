"""Trains the network of Tritscher et al., and holds it to their 100% gate."""

from collections.abc import Iterator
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
MAX_ATTEMPTS = 10
# An epoch of a small table passes over it again, so that it too gets enough updates.
MIN_STEPS_PER_EPOCH = 16

_MOMENTUM_DECAY, _SCALE_DECAY, _EPSILON = 0.9, 0.999, 1e-8


@dataclass(frozen=True)
class Training:
    network: Network | None
    """None if no attempt passed the gate."""
    attempts: int
    epochs: int
    fewest_errors: int


def train_to_gate(
    inputs: Floats, labels: Indices, training: Indices, rng: np.random.Generator
) -> Training:
    """Train on the `training` rows, restarting until a network gets every row right."""
    fewest_errors = len(labels)
    for attempt in range(1, MAX_ATTEMPTS + 1):
        epochs = _epochs(inputs[training], labels[training], int(labels.max()) + 1, rng)
        for epoch, network in zip(range(1, MAX_EPOCHS + 1), epochs, strict=False):
            if epoch >= MIN_EPOCHS:
                errors = int((network.logits(inputs).argmax(axis=1) != labels).sum())
                if errors == 0:
                    return Training(network, attempt, epoch, 0)
                fewest_errors = min(fewest_errors, errors)
    return Training(None, MAX_ATTEMPTS, MAX_EPOCHS, fewest_errors)


def _epochs(
    inputs: Floats, labels: Indices, classes: int, rng: np.random.Generator
) -> Iterator[Network]:
    """Adam on cross-entropy from Glorot weights. Yields the same, changing network each epoch.

    There is no penalty: one that zeroed the noise inputs would flatter every explainer.
    """
    widths = (inputs.shape[1], *HIDDEN, classes)
    parameters, network = _flat_network(widths)
    gradient, gradients = _flat_network(widths)
    for weights in network.weights:
        limit = np.sqrt(6 / sum(weights.shape))
        weights[:] = rng.uniform(-limit, limit, weights.shape)
    momentum, scale = np.zeros_like(parameters), np.zeros_like(parameters)
    wanted = np.eye(classes)[labels]
    steps_per_pass = -(-len(inputs) // BATCH_SIZE)
    step = 0
    while True:
        for _ in range(-(-MIN_STEPS_PER_EPOCH // steps_per_pass)):
            order = rng.permutation(len(inputs))
            shuffled_inputs, shuffled_wanted = inputs[order], wanted[order]
            for batch in batches(len(inputs), 1, BATCH_SIZE):
                loss_gradient(network, shuffled_inputs[batch], shuffled_wanted[batch], gradients)
                step += 1
                momentum += (1 - _MOMENTUM_DECAY) * (gradient - momentum)
                scale += (1 - _SCALE_DECAY) * (gradient * gradient - scale)
                spread = np.sqrt(scale / (1 - _SCALE_DECAY**step)) + _EPSILON
                parameters -= LEARNING_RATE / (1 - _MOMENTUM_DECAY**step) * momentum / spread
        yield network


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
