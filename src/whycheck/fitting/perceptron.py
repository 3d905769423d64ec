"""Scikit-learn's `MLPClassifier` with one hidden layer, compiled.

Tuning fits thousands of small networks, and there the library's overhead is most of the time.
This draws the same random numbers and takes the same steps, so it ends on the same weights.
"""

import numpy as np

from whycheck._arrays import Floats, Indices, compiled
from whycheck.models.network import Network

_BATCH_SIZE = 200
_TOLERANCE, _PATIENCE = 1e-4, 10
_MOMENTUM_DECAY, _SCALE_DECAY, _EPSILON = 0.9, 0.999, 1e-8
_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)


def fit_perceptron(
    inputs: Floats,
    labels: Indices,
    seed: int,
    hidden_layer_sizes: int = 100,
    alpha: float = 1e-4,
    learning_rate_init: float = 1e-3,
    max_iter: int = 200,
) -> Network:
    rng = np.random.RandomState(seed)
    classes, units = int(labels.max()) + 1, hidden_layer_sizes
    outputs = 1 if classes == 2 else classes

    def glorot(fan_in: int, fan_out: int) -> Floats:
        """The weights, and below them the biases."""
        limit = np.sqrt(6 / (fan_in + fan_out))
        return rng.uniform(-limit, limit, (fan_in + 1, fan_out))

    first, second = glorot(inputs.shape[1], units), glorot(units, outputs)
    parameters = np.concatenate([first.ravel(), second.T.ravel()])
    moments = np.zeros((2, len(parameters)))
    padded = np.ascontiguousarray(np.column_stack([inputs, np.ones(len(inputs))]))
    settings = units, outputs, float(alpha), float(learning_rate_init)
    order, least, stalled = np.arange(len(inputs)), np.inf, 0
    for epoch in range(max_iter):
        rng.shuffle(order)
        loss = _epoch(padded, labels, order, parameters, moments, epoch, settings)
        stalled = stalled + 1 if loss > least - _TOLERANCE else 0
        least = min(least, loss)
        if stalled > _PATIENCE:
            break
    first = parameters[: first.size].reshape(first.shape)
    second = np.ascontiguousarray(parameters[first.size :].reshape(outputs, -1).T)
    if outputs == 1:
        second = second * [-0.5, 0.5]
    return Network((first[:-1], second[:-1]), (first[-1], second[-1]))


@compiled
def _epoch(
    inputs: Floats,
    labels: Indices,
    order: Indices,
    parameters: Floats,
    moments: Floats,
    epoch: int,
    settings: tuple[int, int, float, float],
) -> float:
    """One pass of Adam over the rows, whose last column is 1. Gives the mean penalised loss."""
    units, outputs, alpha, rate = settings
    width, size = inputs.shape[1], inputs.shape[1] * units
    gradient = np.empty_like(parameters)
    first, second = parameters[:size].reshape(width, units), parameters[size:].reshape(outputs, -1)
    to_first, to_second = (
        gradient[:size].reshape(width, units),
        gradient[size:].reshape(outputs, -1),
    )
    penalised = np.ones_like(parameters)
    penalised[size - units : size] = 0
    penalised[size + units :: units + 1] = 0
    momentum, scale = moments[0], moments[1]
    errors, back = np.empty(outputs), np.empty(units)
    step, total = epoch * -(-len(order) // _BATCH_SIZE), 0.0
    for start in range(0, len(order), _BATCH_SIZE):
        rows = order[start : start + _BATCH_SIZE]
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
            if outputs == 1:
                errors[0] = 1 / (1 + np.exp(-errors[0])) - label
                right = 1 - abs(errors[0])
            else:
                top, mass = errors.max(), 0.0
                for output in range(outputs):
                    errors[output] = np.exp(errors[output] - top)
                    mass += errors[output]
                for output in range(outputs):
                    errors[output] /= mass
                right = errors[label]
                errors[label] -= 1
            total -= np.log(max(right, _LEAST_PROBABILITY))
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
