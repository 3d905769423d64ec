"""Trains the network of Tritscher et al.."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from whycheck._arrays import Floats, Indices
from whycheck.models.adam import BATCH_SIZE, Adam
from whycheck.models.network import Network

HIDDEN = (20,) * 5
LEARNING_RATE = 5e-3
# Gradient explainers' scores still move by ten points between 2 and 20 epochs.
MIN_EPOCHS = 20
MAX_EPOCHS = 100
# An epoch of a small table passes over it again, so that it too gets enough updates.
MIN_STEPS_PER_EPOCH = 16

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
    adam = Adam((inputs.shape[1], *HIDDEN, int(labels.max()) + 1), rng)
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
    adam = Adam((inputs.shape[1], *HIDDEN, int(labels.max()) + 1), rng)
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
